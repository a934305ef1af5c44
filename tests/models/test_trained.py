import dataclasses

import jax
import numpy as np
import pytest

from tests.models.example_models import STATE, U, X, create_driven_model


@pytest.mark.parametrize(
    ("method_name", "arguments", "message"),
    [
        ("encode", (X[0].T, U[0]), r"x must have the shape \(\.\.\., 3\)"),
        ("encode", (X,), "needs the inputs"),
        ("encode", (X, U[0]), "leading axes"),
        ("decode", (X,), r"z must have the shape \(\.\.\., 8\)"),
    ],
)
def test_wrong_shapes_and_missing_inputs_raise(method_name, arguments, message):
    model = create_driven_model("gru")
    with pytest.raises(ValueError, match=message):
        getattr(model, method_name)(*arguments)


@pytest.mark.parametrize("stride", [1, 3])
def test_forecasts_and_predictions_apply_the_stride_and_average_the_inputs(stride):
    model = create_driven_model("gru")
    strided_model = dataclasses.replace(model, stride=stride)
    x = np.random.default_rng(1).normal(size=(2, 11, 3))
    u = np.random.default_rng(2).normal(size=(2, 19, 1))
    averaged_u = np.stack([u[:, time : time + stride].mean(axis=1) for time in range(17)], axis=1)

    def encode_until(time):
        times = slice(time % stride, time + 1, stride)
        return model.encode(x[:, times], averaged_u[:, times])[:, -1]

    states = [encode_until(10)]
    for step in (1, 2):
        states.append(model.step(states[-1], averaged_u[:, 10 + step * stride]))
    expected = model.decode(np.stack(states, axis=1))
    np.testing.assert_allclose(strided_model.forecast(x, 3, u), expected, atol=1e-5)
    np.testing.assert_allclose(strided_model.forecast(x[0], 1, u[0]), expected[0, :1], atol=1e-5)

    predictions = strided_model.predict_through(model.decode, x, u[:, :11])
    for row in (6, 10):
        np.testing.assert_allclose(
            predictions[:, row], model.decode(encode_until(row + 1 - stride)), atol=1e-5
        )
    with pytest.raises(ValueError, match="must cover x and the forecast"):
        strided_model.forecast(x, 3, u[:, :11])


def test_the_batching_rules_see_the_matrix_products_of_a_step():
    """A product inside a nested jit would fall back to `jax.vmap`, which is slower on a CPU."""
    closed_jaxpr = jax.make_jaxpr(create_driven_model("gru").step)(STATE, U[0, 0])
    assert "dot_general" in {equation.primitive.name for equation in closed_jaxpr.eqns}
