"""A new correspondence method needs only its class and a row of the table."""

import numpy as np

import conjax
from conjax.alignment.correspondence import model_selection
from conjax.alignment.correspondence.base import AffineSearchResult, CorrespondenceMethod
from conjax.alignment.correspondence.registry import CORRESPONDENCE_METHODS
from conjax.alignment.numerics.correspondences import Correspondences
from tests.alignment.helpers import HENON, SHEAR


class DelayedRowMethod(CorrespondenceMethod):
    """Pairs each row of a with the row of b that is three steps earlier."""

    name = "delayed rows"

    def is_applicable(self, pair):
        return pair.a.sample_count == pair.b.sample_count + 3

    def search_affine_map(self, pair, previous, fit_time_scale):
        a, b = pair.windowed_systems
        correspondences = Correspondences(a.states[3:, None], b.states[:, None])
        return AffineSearchResult(self.build_candidate(pair, "affine", [correspondences]))


def test_a_new_method_is_used_for_every_family_of_maps(monkeypatch):
    methods = [DelayedRowMethod(), *CORRESPONDENCE_METHODS]
    monkeypatch.setattr(model_selection, "CORRESPONDENCE_METHODS", methods)

    affine = conjax.align(HENON, HENON[3:] @ SHEAR.T)
    assert (affine.verdict, affine.matched, affine.map) == ("conjugate", "delayed rows", "affine")
    np.testing.assert_allclose(affine.matrix, SHEAR, atol=1e-8)

    flow = conjax.align(HENON, np.sinh(2 * HENON[3:]))
    assert (flow.verdict, flow.matched, flow.map) == ("conjugate", "delayed rows", "flow")
