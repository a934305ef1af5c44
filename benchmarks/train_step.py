"""Times one whole optimizer step: both models, every loss term, gradients and AdamW.

    python benchmarks/train_step.py [--json] [--suite peers|losses|scaling|families|members]

With CONJAX_PLAIN_VMAP=1, it times the step without the optimizations of conjax's batching.
With --json, standard output has only the milliseconds, and the rest of the report goes to standard error.
"""

# JAX, conjax and PyTorch are imported inside the functions, so that each worker loads only what it times.

import argparse
import dataclasses
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TextIO

from interleaved_timing import (
    ROUND_COUNT,
    Implementation,
    measure_median_ms,
    run_in_subprocess,
    time_implementations,
)

SIZES = {"small": {}, "large": {"model.latent": 128, "train.batch": 128}}
PEERS = ("torch_eager", "torch_compile", "flax_plain", "own_loop")
LOSS_CASES = {
    "by hand, Flax's cell": {"use_conjax_losses": False, "use_flax_cell": True, "use_cpu_options": False},
    "public, Flax's cell": {"use_conjax_losses": True, "use_flax_cell": True, "use_cpu_options": False},
    "public, conjax's cell": {"use_conjax_losses": True, "use_flax_cell": False, "use_cpu_options": False},
    "as in the trainer": {"use_conjax_losses": True, "use_flax_cell": False, "use_cpu_options": True},
}
SCALING_CASES = {
    "base": {},
    "batch x10": {"train.batch": 320},
    "length x10": {"data.length": 480},
    "length x10, remat": {"data.length": 480, "train.remat": True},
    "base at length 128": {"data.length": 128},
    "horizon x10 at length 128": {"data.length": 128, "loss.horizon": 100},
}
FAMILY_CASES = {
    **{family: {"model.a": family, "model.b": family} for family in ("gru", "lstm", "ssm")},
    "rssm, driven pendulum": {"model.a": "rssm", "model.b": "rssm", "data.system": "pendulum_driven"},
    **{f"gru, {name} map": {"model.map": name} for name in ("realnvp", "orthogonal", "mlp")},
}

# A call takes as many steps as in training, unless it would process more samples than this and last seconds.
MAX_SAMPLES_PER_CALL = 300_000
MIN_STEPS_PER_CALL = 20
# The noise on the initial weights. It makes every bias nonzero, so that an error in a peer changes its loss.
WEIGHT_NOISE_STD = 0.02
# The relative difference that is allowed between a peer's loss and conjax's.
LOSS_TOLERANCE = 1e-4
# The size of the square matrices whose product measures the machine's peak rate.
MATMUL_SIZE = 2048


class ReferenceProblem(NamedTuple):
    """One set of weights and one batch, as NumPy arrays, on which every implementation is timed.

    Attributes:
        params_a, params_b: The weights of the two GRU models.
        map_params: The matrix and the offset of the affine map.
        x, y: The observations of A and of B, of shape (time, batch, channels).
        start_times: The time indices from which rollouts start.
        term_weights: The weight of each loss term.
        burn_in: The number of initial steps that no term reads.
        horizon: The number of steps of a rollout.
        loss: The loss that conjax computes.
    """

    params_a: Any
    params_b: Any
    map_params: tuple[Any, Any]
    x: Any
    y: Any
    start_times: Any
    term_weights: dict[str, float]
    burn_in: int
    horizon: int
    loss: float


def create_context(settings: dict[str, Any], shard_batch: bool) -> Any:
    """Returns the context of the base config with `settings`. `conjax train` shards the batch over cores."""
    import conjax
    from conjax.cli.jax_startup import start_cpu_devices
    from conjax.config.loading import override_fields
    from conjax.config.validation import validate_config
    from conjax.experiments import hosts
    from conjax.experiments.context import create_run_context

    config = validate_config(override_fields(conjax.base_config(), settings))
    mesh = None
    if shard_batch:
        start_cpu_devices(hosts.choose_cpu_device_count(config.train.batch))
        mesh = hosts.create_batch_mesh(config.train.batch, 0)
    return create_run_context(config, mesh)


def create_reference_problem(settings: dict[str, Any]) -> ReferenceProblem:
    """Samples weights and a batch for the base config with `settings`, and evaluates conjax's loss."""
    import jax
    import numpy as np

    from conjax.states import use_full_precision
    from conjax.training.passes import ForwardPass, StepRandomness, sample_start_times
    from conjax.training.step import compute_objective

    # The peers draw no random numbers.
    context = create_context({**settings, "loss.start_noise": 0.0}, shard_batch=False)
    step_config, hyperparameters, source, state = context.variants["conjugacy"]
    forward_config = step_config.forward_config
    generator = np.random.default_rng(0)

    def add_noise(weights: np.ndarray) -> np.ndarray:
        return weights + generator.normal(0, WEIGHT_NOISE_STD, weights.shape).astype(weights.dtype)

    @jax.jit
    @use_full_precision
    def evaluate_terms(pair: Any) -> Any:
        keys = jax.random.split(jax.random.key(0), step_config.batch_size)
        _, batch = source.sample_batch(state.simulator_state, keys, forward_config.length + 1)
        start_times = sample_start_times(forward_config, keys[0])
        forward = ForwardPass(
            forward_config, pair, batch, StepRandomness(start_times, keys), source.observation_spec
        )
        return batch, start_times, compute_objective(step_config, hyperparameters, forward, 0)

    pair = jax.tree.map(add_noise, state.pair)
    batch, start_times, terms = jax.device_get(evaluate_terms(pair))
    term_weights = {name: float(weight) for name, weight in hyperparameters.term_weights.items()}
    return ReferenceProblem(
        params_a=pair.a.params,
        params_b=pair.b.params,
        map_params=(pair.h.matrix, pair.h.offset),
        x=batch.a.swapaxes(0, 1).copy(),
        y=batch.b.swapaxes(0, 1).copy(),
        start_times=start_times.astype(np.int64),
        term_weights=term_weights,
        burn_in=forward_config.burn_in,
        horizon=forward_config.horizon,
        loss=sum(weight * float(terms[name]) for name, weight in term_weights.items()),
    )


def build_conjax_step(settings: dict[str, Any], vmapped_run_count: int = 0) -> Implementation:
    """Compiles conjax's step: sharded over cores, or as `vmapped_run_count` runs on one device."""
    import jax

    from conjax.cli.jax_startup import start_cpu_devices
    from conjax.experiments.vmapped_runs import VmappedRuns, stack_on_devices

    if vmapped_run_count:
        start_cpu_devices(1)
    context = create_context(settings, shard_batch=not vmapped_run_count)
    step_config, hyperparameters, source, state = context.variants["conjugacy"]
    run_count = max(vmapped_run_count, 1)
    samples_per_step = step_config.batch_size * step_config.forward_config.length * run_count
    max_steps_per_call = max(MAX_SAMPLES_PER_CALL // samples_per_step, MIN_STEPS_PER_CALL)
    steps_per_call = min(context.config.train.steps_per_call, max_steps_per_call)
    sources = stack_on_devices([source] * run_count, step_config)
    runs = VmappedRuns(
        step_config, steps_per_call, [hyperparameters] * run_count, sources, [state] * run_count
    )

    start_time = time.perf_counter()
    compiled = runs.compile()
    memory = compiled.executable.memory_analysis()
    metrics = {
        "compile s": time.perf_counter() - start_time,
        "step MB": memory.temp_size_in_bytes * jax.local_device_count() / 1e6,
        "flops": compiled.gflop * 1e9 / (steps_per_call * run_count),
    }
    return Implementation([runs.advance], metrics, steps_per_call * run_count)


def build_peer_step(name: str, problem: ReferenceProblem) -> Implementation:
    """Builds one of `PEERS`, and checks that it computes conjax's loss."""
    if name.startswith("torch"):
        import torch_peer

        build_step = partial(torch_peer.build_step, use_torch_compile=name == "torch_compile")
    else:
        import jax_peers

        build_step = partial(jax_peers.build_step, use_conjax_losses=name == "own_loop")

    start_time = time.perf_counter()
    loss, alternatives = build_step(problem)
    alternatives[0]()
    if abs(loss / problem.loss - 1) > LOSS_TOLERANCE:
        raise SystemExit(f"{name} has the loss {loss}, but conjax has {problem.loss}")
    return Implementation(alternatives, {"compile s": time.perf_counter() - start_time})


def build_loss_case(problem: ReferenceProblem, options: dict[str, bool]) -> Implementation:
    """Builds one of `LOSS_CASES`."""
    from jax_peers import build_loss_gradient

    loss, compute_gradient = build_loss_gradient(problem, **options)
    return Implementation([compute_gradient], {"loss": loss})


def measure_matmul_rate() -> tuple[str, float]:
    """Returns the kind of the default device, and its GFLOP/s on a large float32 matrix product."""
    import jax
    import jax.numpy as jnp

    matrix = jax.random.normal(jax.random.key(0), (MATMUL_SIZE, MATMUL_SIZE))
    compute_square = jax.jit(lambda matrix: jnp.matmul(matrix, matrix, precision="highest"))

    def run_product() -> None:
        compute_square(matrix).block_until_ready()

    run_product()
    milliseconds = min(measure_median_ms(run_product) for _ in range(ROUND_COUNT))
    return jax.devices()[0].device_kind, 2 * MATMUL_SIZE**3 / milliseconds / 1e6


@dataclasses.dataclass(frozen=True)
class Reporter:
    """Times implementations on one device, and prints their metrics to `stream`."""

    device_kind: str
    matmul_gflop_per_second: float
    stream: TextIO

    def time_and_print(
        self, builders: dict[str, Callable[[], Implementation]], label_prefix: str = ""
    ) -> dict[str, float]:
        """Prints one row for each implementation, and returns their milliseconds per step."""
        results = time_implementations(builders)
        for name, metrics in results.items():
            if "flops" in metrics:
                gflop_per_second = metrics.pop("flops") / metrics["ms"] / 1e6
                metrics["% of matmul rate"] = 100 * gflop_per_second / self.matmul_gflop_per_second
            cells = [f"{value:8.2f} {label}" for label, value in metrics.items()]
            print(f"{label_prefix + name:28}", *cells, file=self.stream, flush=True)
        return {name: round(metrics["ms"], 3) for name, metrics in results.items()}


def run_peers_suite(reporter: Reporter) -> dict[str, Any]:
    """Compares conjax's step with the same step in PyTorch and in plain Flax."""
    results = {}
    for size, settings in SIZES.items():
        problem = run_in_subprocess(create_reference_problem, settings)
        builders = {"conjax": partial(build_conjax_step, settings)}
        for name in PEERS:
            builders[name] = partial(build_peer_step, name, problem)
        results[size] = reporter.time_and_print(builders, f"{size} ")
        del results[size]["own_loop"]  # It uses conjax's losses, so it is printed but is not a peer.
    return results


def run_losses_suite(reporter: Reporter) -> dict[str, Any]:
    """Compares conjax's loss functions with the same formulas in plain JAX."""
    results = {}
    for size, settings in SIZES.items():
        problem = run_in_subprocess(create_reference_problem, settings)
        builders = {name: partial(build_loss_case, problem, options) for name, options in LOSS_CASES.items()}
        results[size] = reporter.time_and_print(builders, f"{size} ")
    return results


def run_config_suite(cases: dict[str, dict[str, Any]], reporter: Reporter) -> dict[str, Any]:
    """Times conjax's step with each of several config settings."""
    builders = {label: partial(build_conjax_step, settings) for label, settings in cases.items()}
    return reporter.time_and_print(builders)


def run_members_suite(reporter: Reporter) -> dict[str, Any]:
    """Times one run's step when several runs train under `vmap`, as the members of a study do."""
    run_counts = (1, 8) if reporter.device_kind == "cpu" else (16, 64)
    builders = {f"{count} members, each": partial(build_conjax_step, {}, count) for count in run_counts}
    return reporter.time_and_print(builders)


SUITES = {
    "peers": run_peers_suite,
    "losses": run_losses_suite,
    "scaling": partial(run_config_suite, SCALING_CASES),
    "families": partial(run_config_suite, FAMILY_CASES),
    "members": run_members_suite,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--suite", default="peers", choices=SUITES)
    arguments = parser.parse_args()

    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    os.environ["TORCHINDUCTOR_FORCE_DISABLE_CACHES"] = "1"
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The worker processes share one GPU.

    stream = sys.stderr if arguments.json else sys.stdout
    device_kind, matmul_rate = run_in_subprocess(measure_matmul_rate)
    print(
        f"{device_kind}: {matmul_rate:.0f} GFLOP/s on a {MATMUL_SIZE} x {MATMUL_SIZE} float32 product",
        file=stream,
    )
    results = SUITES[arguments.suite](Reporter(device_kind, matmul_rate, stream))
    if arguments.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
