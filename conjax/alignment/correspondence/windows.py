"""Correspondence between unpaired, autonomous systems, by moving one set of windows onto the other."""

from dataclasses import replace

from conjax.alignment.correspondence.base import AffineSearchResult, CorrespondenceMethod, MapCandidate
from conjax.alignment.correspondence.initialization import run_multistart_icp
from conjax.alignment.correspondence.map_families import fit_transform
from conjax.alignment.correspondence.registration import (
    refine_nonlinear,
    register_affine,
    register_nonlinear,
)
from conjax.alignment.correspondence.timing import optimize_time_scale, select_time_shift
from conjax.alignment.correspondence.trial_grid import build_trial_grid
from conjax.alignment.numerics.correspondences import Correspondences, filter_near_best
from conjax.alignment.scoring.map_score import score_map
from conjax.alignment.scoring.system_pair import SystemPair

# The numbers of starts that are refined: from an earlier method and from ICP, and in all for a flow.
_INHERITED_START_COUNT = 2
_ICP_START_COUNT = 4
_FLOW_START_COUNT = 6
# An earlier method's map is kept up to this multiple of the error, as it used more of the data's structure.
_PREVIOUS_ERROR_RATIO = 1.1
# The initial time scales, relative to the ratio of the characteristic lags, and the rounds of refinement.
_TIME_SCALE_FACTORS = (0.8, 0.9, 1.0, 1.11, 1.25)
_TIME_SCALE_ROUND_COUNT = 2


class WindowMethod(CorrespondenceMethod):
    """Minimizes the distance between the two sets of training windows, from many starts."""

    name = "windows"
    searches_unpaired_windows = True

    def is_applicable(self, pair: SystemPair) -> bool:
        return not pair.is_driven

    def search_affine_map(
        self, pair: SystemPair, previous: MapCandidate | None, fit_time_scale: bool
    ) -> AffineSearchResult:
        trial_grid = build_trial_grid(pair)
        inherited_starts = []
        if previous is not None:
            inherited_starts = previous.correspondences[:_INHERITED_START_COUNT]
        pair, icp_starts = _find_starts(pair, fit_time_scale)

        affine_starts = [*inherited_starts, *icp_starts[:_ICP_START_COUNT]]
        pair, optima = _refine_affine_starts(pair, affine_starts, fit_time_scale)
        candidate = self.build_candidate(pair, "affine", sorted(optima, key=trial_grid.compute_label_error))
        if previous is not None and previous.score.error < _PREVIOUS_ERROR_RATIO * candidate.score.error:
            candidate = previous
        return AffineSearchResult(candidate, flow_starts=(*inherited_starts, *icp_starts))

    def should_fit_flow(self, affine: MapCandidate) -> bool:
        # The nonlinear search finds correspondences of its own, so the affine ones do not limit it.
        return True

    def fit_flow(
        self, affine: MapCandidate, flow_starts: tuple[Correspondences, ...], fit_time_scale: bool
    ) -> MapCandidate:
        pair = affine.pair
        compute_label_error = build_trial_grid(pair).compute_label_error
        # The affine optimum replaces the first start.
        starts = [affine.correspondences[0], *flow_starts[1:_FLOW_START_COUNT]]
        optima = register_nonlinear(pair, starts, restart_seed=pair.seed + 1)
        flow = self.build_candidate(pair, "flow", sorted(optima, key=compute_label_error))

        if fit_time_scale:
            for _ in range(_TIME_SCALE_ROUND_COUNT):
                pair = optimize_time_scale(pair, flow.score.transform)
                best, *alternatives = flow.correspondences
                best = min(register_nonlinear(pair, [best]), key=compute_label_error)
                flow = self.build_candidate(pair, "flow", [best, *alternatives])

        best, *alternatives = flow.correspondences
        if not flow.score.is_sufficient and best.error < pair.thresholds.close_fit_error:
            refined = self.build_candidate(pair, "flow", [refine_nonlinear(pair, best), *alternatives])
            if refined.score.error < flow.score.error:
                flow = refined
            else:
                flow = replace(flow, correspondences=refined.correspondences)
        # The descent's own map is not constrained to be invertible.
        return replace(flow, noninvertible_map_error=flow.correspondences[0].error)

    def build_candidate(
        self, pair: SystemPair, family: str, correspondences: list[Correspondences]
    ) -> MapCandidate:
        """Also removes any shift in time, which matching windows leaves undetermined."""
        best, *alternatives = correspondences
        transform = fit_transform(pair, family, best)
        shifted = select_time_shift(pair, transform, best.error)
        if shifted is not None:
            return super().build_candidate(pair, family, [shifted, *alternatives])
        return MapCandidate(pair, self, family, score_map(pair, transform), correspondences)


def _find_starts(pair: SystemPair, fit_time_scale: bool) -> tuple[SystemPair, list[Correspondences]]:
    """Returns the pair at the best initial time scale, and the results of ICP there, best first."""
    scaled_pairs = [pair]
    if fit_time_scale:
        estimate = pair.b.characteristic_lag / pair.a.characteristic_lag / pair.steps_ratio
        scaled_pairs += [replace(pair, time_scale=estimate * factor) for factor in _TIME_SCALE_FACTORS]
    starts = {
        scaled_pair: run_multistart_icp(*scaled_pair.windowed_systems, pair.seed)
        for scaled_pair in scaled_pairs
    }
    best_pair = min(starts, key=lambda scaled_pair: starts[scaled_pair][0].error)
    return best_pair, starts[best_pair]


def _refine_affine_starts(
    pair: SystemPair, starts: list[Correspondences], fit_time_scale: bool
) -> tuple[SystemPair, list[Correspondences]]:
    """Returns the pair at the refined time scale, and the distinct optima that are near the best."""
    coarse_optima = [register_affine(pair, start, is_fine=False) for start in starts]
    best, *alternatives = filter_near_best(coarse_optima)
    if fit_time_scale:
        for _ in range(_TIME_SCALE_ROUND_COUNT):
            pair = optimize_time_scale(pair, fit_transform(pair, "affine", best))
            best = register_affine(pair, best, is_fine=False)
    if best.error > pair.thresholds.prune_error + pair.floor:
        return pair, [best, *alternatives]

    # The second is refined too: at the coarse resolution, an approximate symmetry can outrank the true map.
    fine_optima = [register_affine(pair, start, is_fine=True) for start in [best, *alternatives[:1]]]
    return pair, filter_near_best(fine_optima) + alternatives[1:]
