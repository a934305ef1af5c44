import jax
import numpy as np

import conjax
from conjax.training.passes import ForwardPass, StepRandomness
from tests.conftest import build_smoke_config
from tests.training.helpers import create_context, simulate_lorenz


def test_the_pass_of_b_is_the_same_for_a_batch_without_a():
    context = create_context(build_smoke_config())
    step_config, _, source, state = context.variants["independent"]
    batch = jax.tree.map(lambda sequences: sequences[:4, :17], context.dataset.fitting_batch)
    randomness = StepRandomness(np.array([5]), jax.random.split(jax.random.key(0), 4))

    @jax.jit
    def predict_b(batch):
        forward = ForwardPass(
            step_config.forward_config, state.pair, batch, randomness, source.observation_spec
        )
        return forward.b.predictions

    np.testing.assert_allclose(predict_b(batch._replace(a=None)), predict_b(batch), atol=1e-5)


def test_states_do_not_drift_on_sequences_far_longer_than_in_training(smoke_run):
    run = conjax.load_run(smoke_run)
    (x,) = simulate_lorenz(1, 3000)
    squared_errors = np.square(run.a.decode(run.a.encode(x))[:-1] - x[1:])
    assert squared_errors[2000:].mean() < 3 * squared_errors[24:1000].mean()
