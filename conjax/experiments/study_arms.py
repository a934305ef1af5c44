"""Expands one arm of a study into run configs, and selects the best of its candidates."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from conjax.config.loading import override_fields
from conjax.config.schema import Arm, Comparison
from conjax.config.validation import validate_config
from conjax.experiments.study_directories import get_run_directory, read_run_results
from conjax.reports.study_statistics import METRICS, read_metric

_FIRST_TUNING_SEED = 10_000
"""Reported seeds must be below this, so that no run is used both for tuning and for the results."""
_POST_HOC_ALIGNMENTS = ("procrustes", "least_squares", "mlp")
"""The maps that are fitted to two independently trained models after training."""


@dataclasses.dataclass(frozen=True)
class CandidateSelection:
    """The outcome of tuning one arm.

    Attributes:
        tuning: The "candidates", their mean "scores" and the "chosen" one. Empty if the arm is not tuned.
        runs: The configs of the runs to report, one for each seed.
    """

    tuning: dict[str, Any]
    runs: list[ConfigDict]


class ArmRuns:
    """The validated configs of every run that one arm may need.

    Attributes:
        comparison: The comparison to which the arm belongs.
        prerequisite_runs: Runs that must finish first, because other configs name their directories.
        tuning_runs: For each candidate, its runs on the tuning seeds. Empty if there is only one candidate.
    """

    def __init__(self, config: ConfigDict, comparison: Comparison, arm: Arm, study_directory: Path) -> None:
        """Creates the run configs of `arm` from the study's `config`.

        Raises:
            ValueError: If a run config, the seeds or the arm's alignment is invalid.
        """
        self.comparison = comparison
        self.prerequisite_runs: list[ConfigDict] = []
        self.tuning_runs: list[list[ConfigDict]] = []
        self._arm = arm
        self._base_run = config.run
        self._study_directory = study_directory
        self._candidates: Sequence[Mapping[str, Any]] = arm.candidates or [{}]

        is_tuned = len(self._candidates) > 1
        if is_tuned:
            tuning_seeds = range(_FIRST_TUNING_SEED, _FIRST_TUNING_SEED + config.tuning_seeds)
            self.tuning_runs = [self._create_runs(candidate, tuning_seeds) for candidate in self._candidates]

        seed_count = min(comparison.seeds, config.max_seeds or comparison.seeds)
        seeds = range(config.first_seed, config.first_seed + seed_count)
        self._reported_runs = [self._create_runs(candidate, seeds) for candidate in self._candidates]

        if not seeds or seeds.stop > _FIRST_TUNING_SEED or (is_tuned and config.tuning_seeds < 1):
            raise ValueError(
                f"a study needs at least one seed, one tuning seed, and seeds below {_FIRST_TUNING_SEED}; "
                f"got {seed_count} seeds from first_seed={config.first_seed}, "
                f"and tuning_seeds={config.tuning_seeds}"
            )
        for runs in self._reported_runs:
            _check_alignment(arm, runs[0])

    def select_candidate(self) -> CandidateSelection:
        """Selects the candidate with the best mean of the first metric, once `tuning_runs` have finished."""
        if not self.tuning_runs:
            return CandidateSelection({}, self._reported_runs[0])

        metric = self.comparison.metrics[0]
        values = []
        for runs in self.tuning_runs:
            results = [read_run_results(self._study_directory, run) for run in runs]
            values.append([read_metric(result, metric, self._arm.alignment) for result in results])
        scores = np.mean(values, axis=1)

        costs = -scores if METRICS[metric].higher_is_better else scores
        best_index = int(np.argmin(np.nan_to_num(costs, nan=np.inf)))
        tuning = {"candidates": self._candidates, "scores": scores, "chosen": self._candidates[best_index]}
        return CandidateSelection(tuning, self._reported_runs[best_index])

    def read_table_row(self, selection: CandidateSelection) -> dict[str, Any]:
        """Returns the arm's fields, its "tuning", and the results of its "runs" by directory name."""
        results = {}
        for run in selection.runs:
            name = get_run_directory(self._study_directory, run).name
            results[name] = read_run_results(self._study_directory, run)
        return {**dataclasses.asdict(self._arm), "tuning": selection.tuning, "runs": results}

    def _create_runs(self, candidate: Mapping[str, Any], seeds: range) -> list[ConfigDict]:
        """Returns a candidate's config for each seed. A nested mapping of settings is a prerequisite run."""
        settings = {**self.comparison.settings, **self._arm.settings, **candidate}
        for name, value in settings.items():
            if isinstance(value, Mapping):
                prerequisite = self._create_run(value, _FIRST_TUNING_SEED)
                self.prerequisite_runs.append(prerequisite)
                settings[name] = str(get_run_directory(self._study_directory, prerequisite))
        return [self._create_run(settings, seed) for seed in seeds]

    def _create_run(self, settings: Mapping[str, Any], seed: int) -> ConfigDict:
        return validate_config(override_fields(self._base_run, {**settings, "seed": seed}))


def _check_alignment(arm: Arm, run: ConfigDict) -> None:
    """Raises ValueError unless `run` computes the alignment that `arm` reports."""
    if arm.alignment == "conjugacy":
        return
    if arm.alignment not in _POST_HOC_ALIGNMENTS or not (run.train.independent and run.report.baselines):
        raise ValueError(
            f"arm {arm.name}: alignment={arm.alignment!r} must be conjugacy, or one of "
            f"{', '.join(_POST_HOC_ALIGNMENTS)} with train.independent and report.baselines on"
        )
