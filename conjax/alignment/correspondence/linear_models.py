"""Correspondence between linear systems, by the maps that commute with their fitted models."""

import numpy as np

from conjax.alignment.correspondence.base import AffineSearchResult, CorrespondenceMethod, MapCandidate
from conjax.alignment.correspondence.trial_assignment import match_trials
from conjax.alignment.dynamics.linear_conjugacy import find_commuting_maps
from conjax.alignment.numerics.affine_fitting import fit_regularized_affine
from conjax.alignment.numerics.correspondences import Correspondences, deduplicate_correspondences
from conjax.alignment.numerics.transforms import Transform, compose_transforms
from conjax.alignment.scoring.map_score import score_map
from conjax.alignment.scoring.system_pair import SystemPair

# Random starts reveal whether other maps commute as well.
_RANDOM_START_COUNT = 3
# Each map is represented by its images of this many windows.
_CORRESPONDENCE_COUNT = 200


class LinearModelMethod(CorrespondenceMethod):
    """Solves for a map from the matrices of two linear models."""

    name = "linear models"

    def is_applicable(self, pair: SystemPair) -> bool:
        return pair.use_linear_models

    def search_affine_map(
        self, pair: SystemPair, previous: MapCandidate | None, fit_time_scale: bool
    ) -> AffineSearchResult:
        # Without inputs, commuting leaves each mode's scale and phase open. Matched trials determine them.
        trial_matches = [] if pair.is_driven else match_trials(pair)
        maps = find_linear_maps(pair, trial_matches)
        first_map = maps[0]
        other_maps = maps[1:-1]
        rotation = maps[-1]
        score = min(score_map(pair, first_map), score_map(pair, rotation), key=lambda score: score.error)

        transforms = [score.transform]
        if score.is_sufficient:
            transforms.extend(other_maps)
        windowed_a, _ = pair.windowed_systems
        points = windowed_a.training_windows.points[:_CORRESPONDENCE_COUNT]
        # The index serves as the error, which keeps the order.
        correspondences = [
            Correspondences(points, transform(points), error=index)
            for index, transform in enumerate(transforms)
        ]
        candidate = MapCandidate(pair, self, "affine", score, deduplicate_correspondences(correspondences))
        return AffineSearchResult(candidate)

    def should_fit_flow(self, affine: MapCandidate) -> bool:
        return False


def find_linear_maps(pair: SystemPair, initial_guesses: list[Correspondences]) -> list[Transform]:
    """Finds maps that commute with the linear fits of both systems, whether or not those are adequate.

    Args:
        pair: The two systems.
        initial_guesses: Correspondences near which to search, before the random starts.

    Returns:
        The maps of `find_commuting_maps` in scoring coordinates: one for each starting matrix, and last the
        rotation nearest to the first. The list is empty if a system has no linear fit.
    """
    model_a = pair.a.linear_fit
    model_b = pair.b.linear_fit
    if model_a is None or model_b is None:
        return []
    windowed_a, windowed_b = pair.windowed_systems
    decoder_a = windowed_a.wrap_linear_model(model_a).encoder.invert()
    encoder_b = windowed_b.wrap_linear_model(model_b).encoder

    initial_matrices = [
        fit_regularized_affine(decoder_a(guess.a), encoder_b.invert()(guess.b)).matrix
        for guess in initial_guesses
    ]
    rng = np.random.default_rng(pair.seed)
    initial_matrices.extend(rng.normal(size=(_RANDOM_START_COUNT, model_b.rank, model_a.rank)))
    maps = find_commuting_maps(model_a, model_b, pair.steps_ratio, np.array(initial_matrices))
    return [compose_transforms(decoder_a, linear_map, encoder_b) for linear_map in maps]
