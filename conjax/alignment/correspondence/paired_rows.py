"""Correspondence by time: rows that were recorded at the same moment, or under the same inputs."""

from conjax.alignment.correspondence.base import AffineSearchResult, CorrespondenceMethod, MapCandidate
from conjax.alignment.numerics.arrays import subsample_rows
from conjax.alignment.numerics.correspondences import Correspondences
from conjax.alignment.scoring.system_pair import SystemPair

# A flow between networks is fitted to this many rows, because a population has thousands of such pairs.
_NETWORK_FLOW_SAMPLE_COUNT = 2000


class PairedRowMethod(CorrespondenceMethod):
    """Pairs each row of a with the simultaneous row of b."""

    name = "rows"
    has_exact_correspondences = True

    def is_applicable(self, pair: SystemPair) -> bool:
        return pair.paired_windows is not None

    def search_affine_map(
        self, pair: SystemPair, previous: MapCandidate | None, fit_time_scale: bool
    ) -> AffineSearchResult:
        a, b = pair.windowed_systems
        rows_a, rows_b = pair.paired_training_rows
        correspondences = Correspondences(a.states[rows_a, None], b.states[rows_b, None])
        return AffineSearchResult(self.build_candidate(pair, "affine", [correspondences]))

    def should_fit_flow(self, affine: MapCandidate) -> bool:
        if not affine.pair.are_networks_with_shared_inputs:
            return super().should_fit_flow(affine)
        # In many dimensions even nearest neighbours are far apart, so the test must be relative.
        thresholds = affine.pair.thresholds
        if affine.score.error < thresholds.close_fit_error:
            return True
        return affine.correspondences[0].neighbor_distortion < thresholds.max_distortion_for_flow

    def fit_flow(
        self, affine: MapCandidate, flow_starts: tuple[Correspondences, ...], fit_time_scale: bool
    ) -> MapCandidate:
        if not affine.pair.are_networks_with_shared_inputs:
            return super().fit_flow(affine, flow_starts, fit_time_scale)
        rows = affine.correspondences[0]
        sample = Correspondences(
            subsample_rows(rows.a, _NETWORK_FLOW_SAMPLE_COUNT),
            subsample_rows(rows.b, _NETWORK_FLOW_SAMPLE_COUNT),
        )
        return self.build_candidate(affine.pair, "flow", [sample])
