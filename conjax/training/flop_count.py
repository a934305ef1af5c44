"""Counts the arithmetic in a computation, which is independent of the machine, unlike its duration."""

import math
from typing import Any

import jax


def count_matmul_flops(jaxpr: Any) -> int:
    """Counts the floating-point operations of all matrix products in a traced function.

    Args:
        jaxpr: The traced function. The body of a scan counts once for each iteration, and the body of a
            `shard_map` once for each device.

    Returns:
        The number of multiplications and additions.
    """
    flop_count = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            flop_count += _count_product_flops(equation)
        for parameter in jax.tree.leaves(equation.params):
            if hasattr(parameter, "eqns"):
                flop_count += _get_repeat_count(equation) * count_matmul_flops(parameter)
    return flop_count


def _count_product_flops(equation: Any) -> int:
    (contracted_axes, _), _ = equation.params["dimension_numbers"]
    left_shape = equation.invars[0].aval.shape
    contracted_size = math.prod(left_shape[axis] for axis in contracted_axes)
    return 2 * equation.outvars[0].aval.size * contracted_size


def _get_repeat_count(equation: Any) -> int:
    """Returns the number of times that an equation executes its inner jaxpr."""
    if equation.primitive.name == "shard_map":
        return equation.params["mesh"].size
    return equation.params.get("length", 1)
