"""`jax.jit` for conjax's top-level programs, with compiler options that are tuned for a CPU."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax

_CPU_OPTIONS = {
    # Reusing buffers keeps the many small arrays of a step in the CPU cache.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_parallel_codegen_split_count": 2,
    "xla_cpu_prefer_vector_width": 512,
}


def jit_with_cpu_options(*static_argnames: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Creates a decorator that applies `jax.jit` with the options of `get_compiler_options`.

    Args:
        static_argnames: The names of the static arguments.

    Returns:
        The decorator. A decorated function takes positional arguments only, and cannot be called inside
        another jitted function.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        # This is deferred to the first call: querying the backend at import would fix the device count.
        @functools.cache
        def get_jitted_function() -> Callable[..., Any]:
            return jax.jit(function, static_argnames=static_argnames, compiler_options=get_compiler_options())

        @functools.wraps(function)
        def call_jitted_function(*arguments: Any) -> Any:
            return get_jitted_function()(*arguments)

        return call_jitted_function

    return decorate


@functools.cache
def get_compiler_options() -> dict[str, Any]:
    """Returns the CPU options that the installed XLA accepts. On any other backend there are none."""
    if jax.default_backend() != "cpu":
        return {}

    requested_options = dict(_CPU_OPTIONS)
    if jax.local_device_count() > 1:
        # Each core is a device, so no core is free to run a part of another device's loop.
        requested_options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"

    accepted_options = {}
    for name, value in requested_options.items():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: None).lower().compile({name: value})  # type: ignore[dict-item]
            accepted_options[name] = value
    return accepted_options
