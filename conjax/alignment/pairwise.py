"""`pairwise`: aligns every pair among many systems."""

import contextlib
import itertools
from collections.abc import Mapping, MutableMapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from conjax.alignment.digests import compute_pair_digest, compute_recording_digest
from conjax.alignment.options import validate_options
from conjax.alignment.preparation import SystemPreparer
from conjax.alignment.preprocessing.validation import check_compatibility, validate_recording
from conjax.alignment.result import Alignment, PathLike
from conjax.alignment.scheduling import IndexPair, iterate_alignments
from conjax.alignment.verdict.rules import CONJUGATE, INCONCLUSIVE
from conjax.blas import limit_blas_threads
from conjax.reports import alignment_summary, population_figures
from conjax.trials import Recording
from conjax.workers import create_process_pool, resolve_worker_count

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_DETAILED_SYSTEM_COUNT = 10
"""Up to this many systems, every pair is printed, and the command line draws each."""

_SMACOF_ITERATION_COUNT = 100
# Keeps the SMACOF update finite for coincident points.
_MIN_EMBEDDING_DISTANCE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class PairwiseAlignment:
    """The alignments of every pair among n systems.

    Attributes:
        names: The name of each system.
        scores: Shape (n, n), symmetric, with zeros on the diagonal.
        verdicts: Strings of shape (n, n). A system is conjugate to itself by definition.
        alignments: The `Alignment` from system i to system j, under the key (i, j) with i < j.
    """

    names: list[str]
    scores: np.ndarray
    verdicts: np.ndarray
    alignments: dict[IndexPair, Alignment] = field(default_factory=dict)

    @cached_property
    def order(self) -> np.ndarray:
        """The indices of the systems with similar ones adjacent, from average-linkage clustering."""
        from scipy.cluster.hierarchy import leaves_list, linkage  # Slow to import.

        distances = self.scores[np.triu_indices(len(self.names), 1)]
        return leaves_list(linkage(distances, "average", optimal_ordering=True))

    @cached_property
    def embedding(self) -> np.ndarray:
        """Points of shape (n, 2) whose distances approximate the scores: classical scaling, then SMACOF."""
        count = len(self.names)
        centering = np.eye(count) - 1 / count
        variances, axes = np.linalg.eigh(-0.5 * centering @ np.square(self.scores) @ centering)
        points = axes[:, ::-1][:, :2] * np.sqrt(np.maximum(variances[::-1][:2], 0))
        for _ in range(_SMACOF_ITERATION_COUNT):
            distances = np.linalg.norm(points[:, None] - points, axis=2)
            ratios = self.scores / (distances + _MIN_EMBEDDING_DISTANCE)
            points = (ratios.sum(axis=1)[:, None] * points - ratios @ points) / count
        return points

    def to_dict(self, maps: bool = True) -> dict[str, Any]:
        """Converts the result to JSON values.

        Args:
            maps: Whether each pair includes its matrix and offset.

        Returns:
            The matrices, the order and the embedding as lists, and each `Alignment.to_dict` under "pairs".
        """
        return {
            "names": self.names,
            "scores": self.scores.tolist(),
            "verdicts": self.verdicts.tolist(),
            "order": self.order.tolist(),
            "embedding": self.embedding.tolist(),
            "pairs": [alignment.to_dict(maps) for alignment in self.alignments.values()],
        }

    def plot(self, path: PathLike | None = None, labels: Sequence[Any] | None = None) -> "Figure":
        """Draws the clustered scores beside the embedding.

        Args:
            path: If given, the image file to write.
            labels: A label for each system, which sets its colour.

        Returns:
            The Matplotlib figure.

        Raises:
            ValueError: If the number of labels is not the number of systems.
        """
        if labels is not None and len(labels) != len(self.names):
            raise ValueError(f"there are {len(self.names)} systems, but {len(labels)} labels")
        return population_figures.draw_population(self, labels, path)

    def __repr__(self) -> str:
        if len(self.names) > MAX_DETAILED_SYSTEM_COUNT:
            return alignment_summary.summarize_population(self.names, self.scores, self.verdicts)
        records = [alignment.to_dict(maps=False) for alignment in self.alignments.values()]
        return alignment_summary.summarize_pairs(records)


def pairwise(
    systems: Sequence[Any] | Mapping[str, Any],
    *,
    names: Sequence[str] | None = None,
    paired: bool = False,
    map: str = "auto",
    fit_time_scale: bool = False,
    rank: int | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    progress: bool = True,
    workers: int = 0,
    executor: Executor | None = None,
    store: MutableMapping[IndexPair, Alignment] | None = None,
) -> PairwiseAlignment:
    """Runs `align` on every pair of systems. The results do not depend on where they are computed.

    Args:
        systems: A list, or a dict by name, of at least two systems in any form that `align` accepts.
        names: A distinct name for each system.
        paired: See `align`.
        map: See `align`.
        fit_time_scale: See `align`.
        rank: See `align`.
        tolerance: See `align`.
        seed: See `align`.
        progress: Whether to show a progress bar.
        workers: The number of pairs to compare at a time. 0 means one for each core, or 32 with `executor`.
        executor: Any `concurrent.futures.Executor`, in place of conjax's own worker processes.
        store: Receives each alignment as soon as it is computed. An existing entry is reused if it was
            computed from the same two systems and options, and is replaced otherwise.

    Returns:
        The scores, verdicts and alignments of all pairs.

    Raises:
        ValueError: For anything that `align` rejects, for fewer than two systems, and for invalid names.
    """
    from tqdm import tqdm  # Slow to import, and `align` does not need it.

    options = validate_options(
        paired=paired,
        map_family=map,
        fit_time_scale=fit_time_scale,
        rank=rank,
        tolerance=tolerance,
        seed=seed,
    )
    worker_count = resolve_worker_count(workers, executor)
    named_systems = _name_systems(systems, names)
    preparers = [
        SystemPreparer(validate_recording(data, name), options) for name, data in named_systems.items()
    ]
    pairs = list(itertools.combinations(range(len(preparers)), 2))
    for i, j in pairs:
        check_compatibility(
            preparers[i].recording, preparers[j].recording, paired=paired, fit_time_scale=fit_time_scale
        )

    if store is None:
        store = {}
    recording_digests = [compute_recording_digest(preparer.recording) for preparer in preparers]
    digests = {
        (i, j): compute_pair_digest(recording_digests[i], recording_digests[j], options) for i, j in pairs
    }
    pending_pairs = [pair for pair in pairs if pair not in store or store[pair].input_digest != digests[pair]]
    worker_count = max(1, min(worker_count, len(pending_pairs)))
    has_step_functions = any(preparer.recording.step is not None for preparer in preparers)

    with (
        # The limit is process-wide, so threads must not restore it while others are still working.
        limit_blas_threads(load_scipy=False),
        _open_executor(executor, worker_count, has_step_functions) as active_executor,
        contextlib.closing(
            iterate_alignments(preparers, pending_pairs, options, active_executor, worker_count)
        ) as batches,
        tqdm(
            desc="aligning",
            total=len(pairs),
            initial=len(pairs) - len(pending_pairs),
            unit="pair",
            disable=not progress,
        ) as progress_bar,
    ):
        for alignments in batches:
            for pair, alignment in alignments.items():
                store[pair] = replace(alignment, input_digest=digests[pair])
            progress_bar.update(len(alignments))

    return _build_table(list(named_systems), {pair: store[pair] for pair in pairs})


def _name_systems(systems: Sequence[Any] | Mapping[str, Any], names: Sequence[str] | None) -> dict[str, Any]:
    if isinstance(systems, Mapping):
        names = names or list(systems)
        systems = list(systems.values())
    if isinstance(systems, Recording) or not hasattr(systems, "__len__") or len(systems) < 2:
        raise ValueError("pairwise needs a list of at least two systems")

    if names is None:
        names = [f"system {index}" for index in range(len(systems))]
    names = [str(name) for name in names]
    if len(names) != len(systems) or len(set(names)) != len(names):
        raise ValueError(f"names must be {len(systems)} distinct labels, got {names}")
    return dict(zip(names, systems, strict=True))


def _open_executor(
    executor: Executor | None, worker_count: int, has_step_functions: bool
) -> contextlib.AbstractContextManager[Executor | None]:
    if executor is not None or worker_count == 1:
        return contextlib.nullcontext(executor)
    if has_step_functions:
        # Step functions stay in this process, with its JAX configuration and devices.
        return ThreadPoolExecutor(worker_count)
    return create_process_pool(worker_count)


def _build_table(names: list[str], alignments: dict[IndexPair, Alignment]) -> PairwiseAlignment:
    shape = (len(names), len(names))
    scores = np.zeros(shape)
    verdicts = np.full(shape, CONJUGATE, dtype=f"U{len(INCONCLUSIVE)}")
    for (i, j), alignment in alignments.items():
        scores[i, j] = scores[j, i] = alignment.score
        verdicts[i, j] = verdicts[j, i] = alignment.verdict
    return PairwiseAlignment(names, scores, verdicts, alignments)
