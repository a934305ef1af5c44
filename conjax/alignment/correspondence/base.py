"""The protocol of a correspondence method, and the results that it passes on."""

import abc
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from conjax.alignment.correspondence.map_families import fit_transform
from conjax.alignment.numerics.arrays import flatten_to_rows, subsample_rows
from conjax.alignment.numerics.correspondences import Correspondences
from conjax.alignment.numerics.neighbors import project_windows
from conjax.alignment.numerics.residuals import compute_mean_error
from conjax.alignment.scoring.map_score import MapScore, score_map
from conjax.alignment.scoring.system_pair import SystemPair

# Continuity is tested on this many points, of which one in ten is a query.
_CONTINUITY_SAMPLE_COUNT = 3000
_POINTS_PER_CONTINUITY_QUERY = 10
# The test allows an error of this many floors and this many times `Thresholds.close_fit_error`.
_CONTINUITY_FLOOR_FACTOR = 2
_CONTINUITY_ERROR_FACTOR = 3


@dataclass(frozen=True)
class MapCandidate:
    """A scored map, with what it was fitted to.

    Attributes:
        pair: The two systems, at the time scale for which the map was fitted.
        method: The method that found the correspondences.
        family: A key of `MAP_FAMILIES`.
        score: The map and its errors.
        correspondences: Those behind the map, followed by any distinct ones that match about as well.
        noninvertible_map_error: The lowest error that any map of one system onto the other left in the
            search, whether or not it is invertible.
        nonlinear_lower_bound: The lower bound of the score of a nonlinear map that was not selected.
    """

    pair: SystemPair
    method: "CorrespondenceMethod"
    family: str
    score: MapScore
    correspondences: list[Correspondences]
    noninvertible_map_error: float = np.inf
    nonlinear_lower_bound: float = np.inf

    @property
    def lower_bound(self) -> float:
        """The lower bound of the score, over this map and the nonlinear one that was not selected."""
        return min(self.score.lower_bound, self.nonlinear_lower_bound)


@dataclass(frozen=True)
class AffineSearchResult:
    """What a correspondence method found among affine maps.

    Attributes:
        candidate: The best affine map so far.
        is_final: Whether the search is over. If not, the next applicable method may improve on it.
        flow_starts: Further correspondences from which the method's `fit_flow` can start.
    """

    candidate: MapCandidate
    is_final: bool = True
    flow_starts: tuple[Correspondences, ...] = ()


class CorrespondenceMethod(abc.ABC):
    """One way to find the states of two systems that correspond.

    A subclass sets `name`, implements `is_applicable` and `search_affine_map`, and is listed in
    `registry.CORRESPONDENCE_METHODS`. The defaults of the other members fit every family of maps to the
    correspondences that `search_affine_map` found.
    """

    name: ClassVar[str]
    """The value of `Alignment.matched`."""

    has_exact_correspondences: ClassVar[bool] = False
    """Whether the pairs are given, and not estimated. No learned model is then needed to correct them."""

    searches_unpaired_windows: ClassVar[bool] = False
    """Whether the method minimizes the scored distance between windows, and so can find a wrong optimum."""

    matches_whole_trials: ClassVar[bool] = False
    """Whether the figure should show trials in place of single states."""

    @abc.abstractmethod
    def is_applicable(self, pair: SystemPair) -> bool:
        """Returns whether this method suits the kind of data in `pair`."""

    @abc.abstractmethod
    def search_affine_map(
        self, pair: SystemPair, previous: MapCandidate | None, fit_time_scale: bool
    ) -> AffineSearchResult | None:
        """Finds correspondences, and fits an affine map to them, usually with `build_candidate`.

        Args:
            pair: The two systems.
            previous: The candidate of an earlier method whose result was not final.
            fit_time_scale: Whether the method may change the time scale of `pair`.

        Returns:
            The result, or None if the method found nothing and the next one should run.
        """

    def should_fit_flow(self, affine: MapCandidate) -> bool:
        """Returns whether a nonlinear map could fit where `affine` does not.

        By default it could unless neighbouring states have distant partners.
        """
        pair = affine.pair
        allowed_error = np.hypot(
            _CONTINUITY_FLOOR_FACTOR * pair.floor, _CONTINUITY_ERROR_FACTOR * pair.thresholds.close_fit_error
        )
        return bool(_compute_continuity_error(affine.correspondences[0]) < allowed_error)

    def fit_flow(
        self, affine: MapCandidate, flow_starts: tuple[Correspondences, ...], fit_time_scale: bool
    ) -> MapCandidate:
        """Fits a flow, by default to the correspondences of the affine map.

        Args:
            affine: The best affine map.
            flow_starts: See `AffineSearchResult`.
            fit_time_scale: Whether the method may change the time scale of `affine.pair`.

        Returns:
            The scored flow.
        """
        return self.build_candidate(affine.pair, "flow", affine.correspondences)

    def build_candidate(
        self, pair: SystemPair, family: str, correspondences: list[Correspondences]
    ) -> MapCandidate:
        """Fits a map of `family` to the first of `correspondences`, and scores it."""
        transform = fit_transform(pair, family, correspondences[0])
        return MapCandidate(pair, self, family, score_map(pair, transform), correspondences)


def _compute_continuity_error(correspondences: Correspondences) -> float:
    """Returns the error of predicting a point's partner from its neighbours' partners, in the worse order."""
    x = subsample_rows(flatten_to_rows(correspondences.a), _CONTINUITY_SAMPLE_COUNT)
    y = subsample_rows(flatten_to_rows(correspondences.b), _CONTINUITY_SAMPLE_COUNT)
    query_count = len(x) // _POINTS_PER_CONTINUITY_QUERY
    if not query_count:
        return 0.0

    # A point and its partner form a window of two points, so that projecting the first predicts the second.
    dimension = max(x.shape[1], y.shape[1])
    padded_x = np.pad(x, ((0, 0), (0, dimension - x.shape[1])))
    padded_y = np.pad(y, ((0, 0), (0, dimension - y.shape[1])))
    forward_windows = np.stack([padded_x, padded_y], axis=1)
    errors = []
    for windows in (forward_windows, forward_windows[:, ::-1]):
        queries = windows[:query_count]
        residuals = project_windows(queries[:, :1], windows[query_count:]) - queries
        errors.append(compute_mean_error(residuals[:, 1:]))
    return max(errors)
