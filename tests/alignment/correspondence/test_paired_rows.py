"""Maps fitted to simultaneous rows."""

import numpy as np
from numpy.random import default_rng

import conjax
from benchmarks.align_cases import warp_states
from tests.alignment.helpers import HENON, LORENZ, OTHER_HENON, get_decision


def test_paired_rows_determine_the_map():
    image = warp_states(LORENZ, default_rng(0))
    result = conjax.align(LORENZ, image, paired=True)
    assert (result.verdict, result.matched) == ("conjugate", "rows")
    assert np.std(result.forward(LORENZ) - image) < 0.02 * image.std()


def test_rows_that_are_wrongly_declared_paired_are_detected():
    result = conjax.align(HENON, OTHER_HENON, paired=True)
    assert get_decision(result) == ("inconclusive", "rows")
    assert "paired=False" in result.reason
