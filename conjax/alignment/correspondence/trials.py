"""Correspondence between autonomous systems whose trials start at an event, and can be matched as wholes."""

from conjax.alignment.correspondence.base import AffineSearchResult, CorrespondenceMethod, MapCandidate
from conjax.alignment.correspondence.trial_assignment import match_trials
from conjax.alignment.scoring.system_pair import SystemPair

# In noisy data, single windows are uninformative from a floor of this many tolerances.
_MAX_NOISY_FLOOR_IN_TOLERANCES = 2


class TrialMethod(CorrespondenceMethod):
    """Pairs the states of matched trials at equal times. Windows then compete, if they are informative."""

    name = "trials"
    matches_whole_trials = True

    def is_applicable(self, pair: SystemPair) -> bool:
        return not pair.is_driven

    def search_affine_map(
        self, pair: SystemPair, previous: MapCandidate | None, fit_time_scale: bool
    ) -> AffineSearchResult | None:
        matches = match_trials(pair)
        if not matches:
            return None
        candidate = self.build_candidate(pair, "affine", matches)
        return AffineSearchResult(candidate, is_final=_are_windows_uninformative(pair))

    def should_fit_flow(self, affine: MapCandidate) -> bool:
        # This method is the last only if the data is too noisy or sparse to support a flow.
        return False


def _are_windows_uninformative(pair: SystemPair) -> bool:
    if pair.a.reduction.is_noisy or pair.b.reduction.is_noisy:
        return pair.floor > _MAX_NOISY_FLOOR_IN_TOLERANCES * pair.thresholds.default_tolerance
    return pair.floor > pair.thresholds.max_window_matching_floor
