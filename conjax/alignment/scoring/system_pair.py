"""Two systems, cut into windows of equal duration."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from conjax.alignment.numerics.transforms import Transform, compose_transforms
from conjax.alignment.preprocessing.prepared_system import MISSING_ROW, PreparedSystem
from conjax.alignment.scoring.noise_floor import estimate_noise_floor
from conjax.alignment.scoring.window_spec import WindowSpec, choose_window_specs
from conjax.alignment.scoring.windows import WindowBatch, WindowedSystem, get_windowed_system
from conjax.alignment.thresholds import Thresholds


@dataclass(frozen=True, eq=False)
class SystemPair:
    """Two systems, and the settings under which they are compared.

    Attributes:
        a: The source of the map.
        b: The target of the map.
        seed: Seeds every random choice of the comparison.
        paired_trial_indices: If rows are simultaneous, the trial of `b` that goes with each trial of `a`.
        use_linear_models: Whether the systems' linear models are compared in place of their data.
        time_scale: The time that `b` takes for what `a` does in unit time.
        window_length_factor: Multiplies the duration of the windows.
        use_smoothing: Whether noisy systems are smoothed.
        cache: See `memoize_on_instance`.
    """

    a: PreparedSystem
    b: PreparedSystem
    seed: int = 0
    paired_trial_indices: np.ndarray | None = None
    use_linear_models: bool = False
    time_scale: float = 1.0
    window_length_factor: int = 1
    use_smoothing: bool = True
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def systems(self) -> tuple[PreparedSystem, PreparedSystem]:
        """The systems `a` and `b`."""
        return self.a, self.b

    @property
    def thresholds(self) -> Thresholds:
        """The thresholds with which both systems were prepared."""
        return self.a.thresholds

    @property
    def is_driven(self) -> bool:
        """Whether the systems have inputs. Validation ensures that both have, or neither."""
        return self.a.is_driven

    @property
    def is_linear(self) -> bool:
        """Whether both systems are linear."""
        return self.a.is_linear and self.b.is_linear

    @property
    def has_step_functions(self) -> bool:
        """Whether the user supplied both step functions."""
        return self.a.step is not None and self.b.step is not None

    @property
    def are_networks_with_shared_inputs(self) -> bool:
        """Whether these are two high-dimensional driven systems whose trials are paired."""
        has_paired_trials = self.paired_trial_indices is not None
        return has_paired_trials and self.a.reduction.is_network and self.b.reduction.is_network

    @property
    def steps_ratio(self) -> float:
        """The number of steps of `b` that last as long as one of `a`. A missing dt equals the other one."""
        if self.a.dt and self.b.dt:
            return self.time_scale * (self.a.dt / self.b.dt)
        return self.time_scale

    @cached_property
    def windowed_systems(self) -> tuple[WindowedSystem, WindowedSystem]:
        """The windows of `a` and of `b`."""
        spec_a, spec_b = choose_window_specs(self.a, self.b, self.steps_ratio, self.use_linear_models)
        windowed_a = get_windowed_system(self.a, self._adjust_window_spec(spec_a), self.seed)
        windowed_b = get_windowed_system(self.b, self._adjust_window_spec(spec_b), self.seed)
        return windowed_a, windowed_b

    def _adjust_window_spec(self, spec: WindowSpec) -> WindowSpec:
        if not self.use_smoothing:
            spec = replace(spec, smoothing_width=0.0)
        if self.are_networks_with_shared_inputs:
            # Paired rows need no particular lag. With a fixed one, a network is measured once for all pairs.
            return replace(spec, lag=1, use_small_model=True)
        return replace(spec, lag=self.window_length_factor * spec.lag)

    @property
    def floor(self) -> float:
        """The higher of the two systems' noise floors."""
        return max(estimate_noise_floor(windowed).error for windowed in self.windowed_systems)

    def find_paired_rows(self, rows_a: np.ndarray, span: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Finds the rows of `b` that are simultaneous with given rows of `a`.

        Args:
            rows_a: Rows of `a`.
            span: The number of later rows that a row of `b` must have in its segment.

        Returns:
            Two equally long index arrays: the rows of `a` that have a simultaneous row in `b`, and those
            simultaneous rows.
        """
        assert self.paired_trial_indices is not None
        trial_indices, time_indices = self.a.trial_time_indices[rows_a].T
        rows_b = self.b.find_rows(self.paired_trial_indices[trial_indices], time_indices)
        is_paired = (rows_b != MISSING_ROW) & (self.b.rows_after[rows_b] >= span)
        return rows_a[is_paired], rows_b[is_paired]

    @cached_property
    def paired_training_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the training windows of `a`, and the simultaneous rows of `b`."""
        windowed_a, _ = self.windowed_systems
        return self.find_paired_rows(windowed_a.training_rows)

    @cached_property
    def paired_windows(self) -> tuple[WindowBatch, WindowBatch] | None:
        """The held-out windows of `a` and the simultaneous windows of `b`, if the trials are paired."""
        if self.paired_trial_indices is None:
            return None
        windowed_a, windowed_b = self.windowed_systems
        starts_a, starts_b = self.find_paired_rows(windowed_a.starts.held_out, windowed_b.spec.span)
        return windowed_a.cut_windows(starts_a), windowed_b.cut_windows(starts_b)

    def convert_to_user_units(self, transform: Transform) -> Transform:
        """Converts a map between scoring coordinates to the same map between the user's states."""
        windowed_a, windowed_b = self.windowed_systems
        return compose_transforms(windowed_a.encoder, transform, windowed_b.encoder.invert())

    def convert_to_scoring_coordinates(self, transform: Transform) -> Transform:
        """Converts a map between the user's states to the same map between scoring coordinates."""
        windowed_a, windowed_b = self.windowed_systems
        return compose_transforms(windowed_a.encoder.invert(), transform, windowed_b.encoder)
