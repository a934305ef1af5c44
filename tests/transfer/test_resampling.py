import numpy as np

from conjax.transfer.resampling import resample_views


def test_observations_are_interpolated_and_inputs_are_averaged():
    times = np.arange(11.0)[:, None]
    resampled = resample_views({"a": [times**3], "inputs": [times]}, ratio=2.5)

    np.testing.assert_allclose(resampled["a"][0][:, 0], np.array([0, 2.5, 5, 7.5]) ** 3, atol=1e-9)
    # The first interval holds the inputs 0 and 1 for one row each, and the input 2 for half a row.
    np.testing.assert_allclose(resampled["inputs"][0][:, 0], [0.8, 3.2, 5.8, 8.2])
