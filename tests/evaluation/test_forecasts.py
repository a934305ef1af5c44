import numpy as np
import pytest

import conjax
from conjax.data.batches import build_batch
from conjax.evaluation.forecasts import compute_validation_losses
from conjax.observations import ObservationSpec
from conjax.training.passes import ModelPair
from tests.training.helpers import simulate_lorenz


def test_the_validation_loss_is_the_one_step_error_over_the_second_half(smoke_run):
    run = conjax.load_run(smoke_run)
    x = simulate_lorenz(4, 40)
    batch = build_batch({"a": x, "b": x}, ObservationSpec(run.a.units, run.b.units, None, None))
    loss_a, _ = compute_validation_losses(ModelPair(run.a.network, run.b.network, None), batch)

    predictions = run.a.decode(run.a.encode(x))
    expected = np.square((predictions[:, 20:-1] - x[:, 21:]) / run.a.units.scale).mean()
    assert loss_a == pytest.approx(float(expected), rel=1e-3)
