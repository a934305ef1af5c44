"""The types that hold a run's data: what it trains on, and the held-out trajectories that evaluate it."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from conjax.evaluation.held_out import HeldOut
from conjax.training.sources import Batch, Source, Windows

SKIPPED_STEPS = 24
"""The first steps of a held-out trajectory. No metric reads them, since the encoder has not converged."""

MIN_SEQUENCE_LENGTH = 8
"""The fewest steps of a training sequence that leave room for a burn-in and a multi-step loss."""


class TargetDataset(NamedTuple):
    """The real samples of B in a transfer.

    Attributes:
        source: Windows of B's training samples.
        length: The number of steps in a window of `source`.
        held_out: Windows whose forecast begins in B's held-out samples, or None if none are held out.
        simulated_test_set: Further trajectories of a simulated B, or None if B is a recording.
        metadata: The statistics of the fit of B's sensor, for results.json.
    """

    source: Windows
    length: int
    held_out: HeldOut | None
    simulated_test_set: HeldOut | None
    metadata: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """All the data of a run, in standardized units.

    Attributes:
        source: Draws the training batches inside the jitted step.
        length: The number of steps in a training sequence: `data.length`, unless the trials are too short.
        fitting_batch: Sequences for the baselines, the guard's log and early stopping.
        held_out: Trajectories that only the final report uses.
        metadata: The entries of results.json that describe the data.
        generate_start_groups: Generates groups of held-out trajectories, over which the 50-step errors are
            pooled.
        sample_long_runs: Generates long true trajectories, a different set for each index. Recordings have
            None.
        target_dataset: B's real samples in a transfer, and None otherwise.
        unshared_fraction: The result of `compute_unshared_fraction` for two recordings, and None otherwise.
    """

    source: Source
    length: int
    fitting_batch: Batch
    held_out: HeldOut
    metadata: dict[str, Any]
    generate_start_groups: Callable[[], Iterable[HeldOut]]
    sample_long_runs: Callable[[int], HeldOut] | None = None
    target_dataset: TargetDataset | None = None
    unshared_fraction: float | None = None
