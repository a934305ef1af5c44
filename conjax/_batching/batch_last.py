"""A `vmap` over the last axis that keeps the batch on that axis between operations.

`jax.vmap` moves the batch to the front at each bias addition and concatenation. In a small recurrent step,
the resulting transposes cost more than the arithmetic. This module interprets the function's jaxpr with its
own batching rules for those few primitives, and passes every other primitive to `jax.vmap`. The values are
always those of `jax.vmap`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Jaxpr, JaxprEqn, Literal

_BINARY_ELEMENTWISE_PRIMITIVES = {"add", "sub", "mul", "div", "max", "min"}
# These apply to a batch unchanged. Binding them directly saves the time of tracing a `jax.vmap`.
_UNARY_ELEMENTWISE_PRIMITIVES = {"tanh", "exp", "sin", "neg", "logistic", "integer_pow", "square"}

# The `dot_general` dimension numbers of left.T @ right.
_CONTRACT_FIRST_AXES = (((0,), (0,)), ((), ()))


class _Operand(NamedTuple):
    """The value of a jaxpr variable, and whether it has a trailing batch axis."""

    array: Any
    is_batched: bool

    def broadcast_over_batch(self, batch_size: int) -> jax.Array:
        """Returns the array with a trailing batch axis, which is added if it is absent."""
        if self.is_batched:
            return self.array
        shape = jnp.shape(self.array)
        return jax.lax.broadcast_in_dim(self.array, (*shape, batch_size), range(len(shape)))


def vmap_last_axis(function: Callable[..., Any]) -> Callable[..., Any]:
    """The equivalent of `jax.vmap(function, in_axes=-1, out_axes=-1)`.

    Args:
        function: a function of single states.

    Returns:
        A function of positional arguments whose leaves are (..., batch), with (..., batch) results.
    """

    def batched_function(*batches: Any) -> Any:
        # JAX caches a trace by function identity. A new lambda avoids reusing stale parameters.
        trace_function = jax.make_jaxpr(lambda *args: function(*args), return_shape=True)
        first_elements = jax.tree.map(lambda leaf: leaf[..., 0], batches)
        closed_jaxpr, output_shapes = trace_function(*first_elements)
        outputs = _evaluate_jaxpr(closed_jaxpr.jaxpr, closed_jaxpr.consts, jax.tree.leaves(batches))
        return jax.tree.unflatten(jax.tree.structure(output_shapes), outputs)

    return batched_function


def _evaluate_jaxpr(jaxpr: Jaxpr, constants: Sequence[Any], batches: Sequence[jax.Array]) -> list[jax.Array]:
    """Evaluates the jaxpr of a function of single states on (..., batch) arguments."""
    batch_size = batches[0].shape[-1]
    environment = {}
    for variable, constant in zip(jaxpr.constvars, constants, strict=True):
        environment[variable] = _Operand(constant, is_batched=False)
    for variable, batch in zip(jaxpr.invars, batches, strict=True):
        environment[variable] = _Operand(batch, is_batched=True)

    def read_operand(atom: Any) -> _Operand:
        if isinstance(atom, Literal):
            return _Operand(atom.val, is_batched=False)
        return environment[atom]

    for equation in jaxpr.eqns:
        operands = [read_operand(atom) for atom in equation.invars]
        outputs = _evaluate_equation(jaxpr, equation, operands, batch_size)
        is_batched = any(operand.is_batched for operand in operands)
        for variable, output in zip(equation.outvars, outputs, strict=True):
            environment[variable] = _Operand(output, is_batched)
    return [read_operand(atom).broadcast_over_batch(batch_size) for atom in jaxpr.outvars]


def _evaluate_equation(
    jaxpr: Jaxpr, equation: JaxprEqn, operands: list[_Operand], batch_size: int
) -> Sequence[Any]:
    """Applies the batching rule of one equation. If any operand is batched, so is every output."""
    primitive = equation.primitive
    is_batched = any(operand.is_batched for operand in operands)
    if is_batched and primitive.name == "concatenate":
        arrays = [operand.broadcast_over_batch(batch_size) for operand in operands]
        return [primitive.bind(*arrays, **equation.params)]
    if is_batched and primitive.name in _BINARY_ELEMENTWISE_PRIMITIVES:
        return [_evaluate_binary_elementwise(equation, operands, batch_size)]
    if _is_matrix_vector_product(equation, operands):
        return [_evaluate_matrix_vector_product(equation, operands)]
    if primitive.name in _UNARY_ELEMENTWISE_PRIMITIVES:
        arrays = [operand.array for operand in operands]
        return [primitive.bind(*arrays, **equation.params)]
    return _evaluate_with_vmap(jaxpr, equation, operands)


def _evaluate_binary_elementwise(equation: JaxprEqn, operands: list[_Operand], batch_size: int) -> jax.Array:
    output_shape = (*equation.outvars[0].aval.shape, batch_size)  # type: ignore[attr-defined]
    arrays = []
    for operand in operands:
        if jnp.ndim(operand.array) == 0:
            arrays.append(operand.array)  # These primitives broadcast an unbatched scalar themselves.
        else:
            arrays.append(jnp.broadcast_to(operand.broadcast_over_batch(1), output_shape))
    return equation.primitive.bind(*arrays, **equation.params)


def _is_matrix_vector_product(equation: JaxprEqn, operands: list[_Operand]) -> bool:
    """Returns whether the equation is W @ x or x @ W, for an unbatched matrix W and a batched vector x."""
    if equation.primitive.name != "dot_general":
        return False
    left, right = operands
    if left.is_batched == right.is_batched or left.array.ndim != 2 or right.array.ndim != 2:
        return False
    (left_contracted_axes, _), (left_batch_axes, _) = equation.params["dimension_numbers"]
    return bool(left_contracted_axes) and not left_batch_axes


def _evaluate_matrix_vector_product(equation: JaxprEqn, operands: list[_Operand]) -> jax.Array:
    """Computes W @ x or x @ W as one product of a matrix with the (size, batch) columns."""
    matrix_index = 1 if operands[0].is_batched else 0
    matrix = operands[matrix_index].array
    columns = operands[1 - matrix_index].array
    contracted_axes, _ = equation.params["dimension_numbers"]
    if contracted_axes[matrix_index][0] == 0:
        matrix = _materialize_transpose(matrix)
    precision = equation.params["precision"]
    dtype = equation.params["preferred_element_type"]
    return _multiply_columns(precision, dtype, matrix, columns)


def _evaluate_with_vmap(jaxpr: Jaxpr, equation: JaxprEqn, operands: list[_Operand]) -> Sequence[Any]:
    """Evaluates one equation as a jaxpr of its own, under `jax.vmap` if an operand is batched."""
    # A literal remains in the equation, and a variable that occurs twice becomes one argument.
    arguments = {}
    for atom, operand in zip(equation.invars, operands, strict=True):
        if not isinstance(atom, Literal):
            arguments[atom] = operand
    subjaxpr = jaxpr.replace(constvars=[], invars=list(arguments), outvars=equation.outvars, eqns=[equation])

    def evaluate_subjaxpr(*arrays: Any) -> Sequence[Any]:
        return jax.core.eval_jaxpr(subjaxpr, [], *arrays)

    arrays = [operand.array for operand in arguments.values()]
    if not any(operand.is_batched for operand in operands):
        return evaluate_subjaxpr(*arrays)
    in_axes = [-1 if operand.is_batched else None for operand in arguments.values()]
    return jax.vmap(evaluate_subjaxpr, in_axes=in_axes, out_axes=-1)(*arrays)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _multiply_columns(precision: Any, dtype: Any, matrix: jax.Array, columns: jax.Array) -> jax.Array:
    return jax.lax.dot(matrix, columns, precision=precision, preferred_element_type=dtype)


@functools.partial(_multiply_columns.defjvp, symbolic_zeros=True)
def _multiply_columns_jvp(
    precision: Any, dtype: Any, primals: Any, tangents: Any
) -> tuple[jax.Array, jax.Array]:
    """The product rule, written so that the backward pass reads a transposed copy of the matrix."""
    matrix, columns = primals
    matrix_tangent, columns_tangent = tangents
    options = {"precision": precision, "preferred_element_type": dtype}
    summands = []
    if not isinstance(matrix_tangent, SymbolicZero):
        summands.append(jax.lax.dot(matrix_tangent, columns, **options))
    if not isinstance(columns_tangent, SymbolicZero):
        # Without the barrier, XLA folds a later move of the batch axis into this product.
        columns_tangent = jax.lax.optimization_barrier(columns_tangent)
        transposed_matrix = _materialize_transpose(matrix)
        summands.append(
            jax.lax.dot_general(transposed_matrix, columns_tangent, _CONTRACT_FIRST_AXES, **options)
        )
    product = _multiply_columns(precision, dtype, matrix, columns)
    return product, functools.reduce(jnp.add, summands)


def _materialize_transpose(matrix: jax.Array) -> jax.Array:
    """Returns a transposed copy, which a scan computes once.

    Without the barrier, XLA folds the transpose into the product and selects a slower kernel.
    """
    return jax.lax.optimization_barrier(matrix.T)
