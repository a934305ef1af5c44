"""Compiles and calls the training step, for one run or for several under `vmap`."""

import dataclasses
import functools
import operator
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from conjax.experiments import hosts
from conjax.training.flop_count import count_matmul_flops
from conjax.training.jit import get_compiler_options
from conjax.training.step import StaticStepConfig, TrainState, train_steps, train_vmapped_steps

# Unlike the cache of `jax.jit`, a bounded one frees the machine code of programs that are no longer used.
_CACHED_PROGRAM_COUNT = 12


class StepResult(NamedTuple):
    """The result of one call for one run.

    Attributes:
        state: The new state, on the host.
        terms: The mean of each loss term over the call's steps.
        cost: The run's fraction of the call's duration in seconds and of its GFLOP, of shape (2,).
    """

    state: TrainState
    terms: dict[str, Any]
    cost: np.ndarray


class CompiledSteps(NamedTuple):
    """A compiled call, and the GFLOP of its matrix products."""

    executable: Any
    gflop: float


@dataclasses.dataclass
class _CacheEntry:
    """The lock makes the threads of a study wait for one compilation instead of repeating it."""

    lock: Any = dataclasses.field(default_factory=threading.Lock)
    compiled: CompiledSteps | None = None


class VmappedRuns:
    """Runs that one compiled program trains together. It keeps their states on the devices."""

    def __init__(
        self,
        step_config: StaticStepConfig,
        steps_per_call: int,
        hyperparameters: Sequence[Any],
        stacked_sources: Any,
        states: Sequence[TrainState],
    ) -> None:
        """Places the arguments on the devices.

        Args:
            step_config: The static settings, which all runs share.
            steps_per_call: The number of steps that `advance` takes.
            hyperparameters: The run-time settings of each run.
            stacked_sources: The result of `stack_on_devices` on the source of each run.
            states: The current state of each run.
        """
        self._run_count = len(states)
        self._hyperparameters = stack_on_devices(hyperparameters, step_config)
        self._sources = stacked_sources
        self._states = stack_on_devices(states, step_config)

        train_function = train_vmapped_steps if self._run_count > 1 else train_steps
        self._train_steps = functools.partial(train_function, step_config, step_count=steps_per_call)
        leaves, structure = jax.tree.flatten(self._get_arguments())
        leaf_types = tuple(jax.typeof(leaf) for leaf in leaves)
        self._cache_entry = _get_cache_entry(step_config, steps_per_call, structure, leaf_types)

    def compile(self) -> CompiledSteps:
        """Returns the compiled call, from the cache if an equal program has been compiled."""
        entry = self._cache_entry
        with entry.lock:
            if entry.compiled is None:
                jitted = jax.jit(self._train_steps, compiler_options=get_compiler_options())
                traced = jitted.trace(*self._get_arguments())
                gflop = count_matmul_flops(traced.jaxpr) / 1e9
                entry.compiled = CompiledSteps(traced.lower().compile(), gflop)
            return entry.compiled

    def advance(self) -> list[StepResult]:
        """Takes `steps_per_call` steps, and returns the result of each run."""
        compiled = self.compile()
        start_time = time.perf_counter()
        self._states, terms = compiled.executable(*self._get_arguments())
        outputs = jax.device_get((self._states, terms))
        seconds = time.perf_counter() - start_time
        cost_per_run = np.array([seconds, compiled.gflop], np.float32) / self._run_count

        results = []
        for index in range(self._run_count):
            state, terms = outputs
            if self._run_count > 1:
                state, terms = jax.tree.map(operator.itemgetter(index), outputs)
            results.append(StepResult(state, terms, cost_per_run))
        return results

    def _get_arguments(self) -> tuple[Any, Any, Any]:
        return self._hyperparameters, self._sources, self._states


def stack_on_devices(trees: Sequence[Any], step_config: StaticStepConfig) -> Any:
    """Copies one pytree for each run to the devices of `step_config.mesh`.

    Args:
        trees: Pytrees with equal structures and shapes.
        step_config: The static settings of the step.

    Returns:
        The trees stacked on a new leading axis. A single tree gets no such axis.
    """
    stacked = trees[0]
    if len(trees) > 1:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
    return hosts.replicate_on_mesh(stacked, step_config.mesh)


@functools.lru_cache(maxsize=_CACHED_PROGRAM_COUNT)
def _get_cache_entry(*signature: Any) -> _CacheEntry:
    return _CacheEntry()
