import numpy as np

import conjax
from conjax.data.batches import build_batch
from conjax.evaluation.held_out import HeldOut
from conjax.evaluation.rollouts import VariantMap, compute_pooled_errors
from conjax.observations import ObservationSpec
from conjax.training.passes import ModelPair
from tests.training.helpers import simulate_lorenz


def assert_errors_match(errors_by_step, predictions, targets):
    normalized_errors = (predictions - targets) / targets.std(axis=(0, 1))
    expected = np.sqrt(np.mean(np.square(normalized_errors), axis=(0, 2)))
    # The pooled errors normalize each group by its own standard deviation.
    np.testing.assert_allclose(errors_by_step, expected, rtol=0.05)


def test_errors_pooled_over_groups_match_those_of_a_plain_loop(smoke_run):
    run = conjax.load_run(smoke_run)
    x = simulate_lorenz(64, 76)
    y = x @ np.array(run.results["observation_matrix"]).T
    observation_spec = ObservationSpec(run.a.units, run.b.units, None, "shear")
    groups = []
    for offset in (0, 1):
        batch = build_batch({"a": x[offset::2], "b": y[offset::2]}, observation_spec)
        groups.append(HeldOut(batch, batch, 24, observation_spec))
    pairs = {"pair": ModelPair(run.a.network, run.b.network, run.h)}
    errors = compute_pooled_errors(pairs, {"h": VariantMap("pair", run.h)}, groups)

    states = [run.b.encode(y)[:, 24]]
    for _ in range(50):
        states.append(run.b.step(states[-1]))
    orbit = np.stack(states, axis=1)
    assert_errors_match(errors.forecast["pair"][1], run.b.decode(orbit[:, :50]), y[:, 25:75])
    assert_errors_match(errors.forecast["persistence"][0], x[:, 24:25], x[:, 25:75])
    assert_errors_match(errors.rollout["h"], run.a.decode(run.h.inverse(orbit[:, 1:])), x[:, 26:])
