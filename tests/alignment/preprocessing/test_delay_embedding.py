"""A state is reconstructed from a single channel."""

import numpy as np

import conjax
from tests.alignment.helpers import HENON, OTHER_HENON


def test_a_single_channel_is_delay_embedded():
    result = conjax.align(HENON[:, 0], OTHER_HENON)
    assert (result.verdict, result.a.delays) == ("conjugate", 2)
    image = result.forward(HENON[:, 0])
    assert np.isnan(image[0]).all()
    np.testing.assert_allclose(image[1:], HENON[1:], atol=0.02)
