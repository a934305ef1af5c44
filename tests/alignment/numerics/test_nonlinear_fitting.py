"""The limits of a flow, and of a kernel map."""

import numpy as np

from conjax.alignment.numerics.nonlinear_fitting import fit_flow, fit_kernel_map


def test_a_kernel_map_turns_an_annulus_inside_out_and_a_flow_cannot():
    angles, radii = np.meshgrid(np.linspace(0, 2 * np.pi, 200), [1.0, 1.5, 2.0])

    def build_rings(radii):
        return np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=-1) / 1.5

    x = build_rings(radii)
    y = build_rings(3 - radii)
    kernel_map = fit_kernel_map(x, y)
    assert np.abs(kernel_map(x) - y).max() < 0.02
    assert np.abs(kernel_map.invert()(y) - x).max() < 0.02
    assert np.abs(fit_flow(x, y)(x) - y).max() > 0.1
