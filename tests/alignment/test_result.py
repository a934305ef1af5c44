"""Applying, storing and drawing an alignment."""

import json

import numpy as np
import pytest
from numpy.random import default_rng

import conjax
from benchmarks import align_systems as systems

HENON = systems.simulate_henon(default_rng(0), 800)
OTHER_HENON = systems.simulate_henon(default_rng(1), 800)


@pytest.fixture(scope="module")
def flow_alignment():
    return conjax.align(HENON, np.sinh(2 * HENON), paired=True)


def test_a_saved_alignment_is_the_same_when_loaded(flow_alignment, tmp_path):
    flow_alignment.save(tmp_path / "map")
    assert [path.name for path in tmp_path.iterdir()] == ["map"]

    loaded = conjax.load_alignment(tmp_path / "map")
    assert loaded.map == "flow"
    assert str(loaded) == str(flow_alignment)
    assert json.loads(json.dumps(loaded.to_dict(), allow_nan=False)) == flow_alignment.to_dict()
    np.testing.assert_array_equal(loaded.inverse(OTHER_HENON), flow_alignment.inverse(OTHER_HENON))


def test_alternatives_and_checks_are_stored(tmp_path):
    result = conjax.align(
        systems.simulate_lorenz(default_rng(0), 3000), systems.simulate_lorenz(default_rng(1), 3000)
    )
    result.save(tmp_path / "map.npz")
    loaded = conjax.load_alignment(tmp_path / "map.npz")
    assert (loaded.checks, loaded.interval) == (result.checks, result.interval)

    matrices = sorted((fitted_map.matrix for fitted_map in (loaded, *loaded.alternatives)), key=np.trace)
    np.testing.assert_allclose(matrices, [np.diag([-1, -1, 1]), np.eye(3)], atol=0.02)


def test_states_of_the_wrong_dimension_are_rejected(flow_alignment):
    with pytest.raises(ValueError, match=r"shape \(\.\.\., 2\)"):
        flow_alignment.forward(np.ones((4, 3)))


def test_the_figure_has_four_panels_and_the_error_curves(flow_alignment, tmp_path):
    figure = flow_alignment.plot(tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert sum(bool(axes.get_title()) for axes in figure.axes) == 4

    curves = {line.get_label(): line.get_ydata() for line in figure.axes[2].lines}
    assert curves["flow map"].mean() < curves["Procrustes"].mean() / 2
    assert curves["floor"][0] < curves["null"][0]
