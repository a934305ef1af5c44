"""A system cut into training and held-out windows, and the behaviour that other windows are compared with."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from conjax.alignment.dynamics.learned_model import learn_step_function
from conjax.alignment.dynamics.linear_model import LinearModel
from conjax.alignment.dynamics.transition_model import TransitionModel
from conjax.alignment.numerics.arrays import TINY, compute_squared_norms, flatten_to_rows
from conjax.alignment.numerics.caching import memoize_on_instance
from conjax.alignment.numerics.interpolation import interpolate_windows, smooth_series
from conjax.alignment.numerics.neighbors import MATCHED_DIMENSION_COUNT, project_windows
from conjax.alignment.numerics.residuals import (
    compute_mean_error,
    compute_window_errors,
    subtract_in_quadrature,
)
from conjax.alignment.numerics.transforms import COARSE_INVERSE_TOLERANCE, AffineTransform, Transform
from conjax.alignment.preprocessing.prepared_system import PreparedSystem
from conjax.alignment.scoring.window_spec import TIME_TOLERANCE, WindowSpec, choose_window_specs

# Two adjacent blocks in every seven are held out. A block is as long as a window, and at least four lags.
_HELD_OUT_PATTERN = np.array([False, False, True, True, False, False, False])
_MIN_BLOCK_LENGTH_IN_LAGS = 4
# Limits on the number of windows, which set the cost of a search and of a score.
_MAX_TRAINING_WINDOW_COUNT = 5000
_MAX_HELD_OUT_WINDOW_COUNT = 400
_MAX_LONG_WINDOW_COUNT = 120
# A model simulates long windows step by step, so their total length is limited too. They overlap so much
# that a few carry the same information.
_SIMULATED_STEP_BUDGET = 20_000
_MIN_LONG_WINDOW_COUNT = 30
# Starts that are closer than this would give nearly duplicate windows.
_STARTS_PER_LAG = 5
# Windows that move less than this fraction of the mean squared displacement are subsampled, down to this
# probability, unless too few would remain. The displacement is taken at a window's end and at this fraction.
_SLOW_DISPLACEMENT_FRACTION = 0.1
_MIN_KEEP_PROBABILITY = 0.05
_MIN_SUBSAMPLED_WINDOW_COUNT = 50
_INTERMEDIATE_SPAN_FRACTION = 0.4
# A Gaussian filter that is narrower than this many steps has no effect.
_MIN_SMOOTHING_WIDTH = 0.3
# A learned model takes about this many steps between two points of a window.
_MODEL_STEPS_PER_LAG = 6
# Coverage is tested on this many windows. Halving the data may raise their error by this factor.
_COVERAGE_QUERY_COUNT = 200
_HALVING_ERROR_FACTOR = 3
# Each partner may need another `WindowSpec`, and windows take memory, so only the latest few are cached.
_CACHED_SPEC_COUNT = 4
# These attributes are large and quick to recompute, so they are not sent to other processes.
_UNPICKLED_ATTRIBUTES = ("states", "training_windows", "held_out_windows")


@dataclass(frozen=True)
class WindowBatch:
    """Windows of one recording. They are stored shuffled, so the first few are a representative sample.

    Attributes:
        points: Shape (n, point_count, dim).
        starts: The row at which each window starts, of shape (n,).
        inputs: The inputs of the whole recording, of shape (sample_count, input_dim).
    """

    points: np.ndarray
    starts: np.ndarray
    inputs: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> "WindowBatch":
        return WindowBatch(self.points[index], self.starts[index], self.inputs)

    def apply_transform(self, transform: Transform) -> "WindowBatch":
        """Returns the images of the windows, with the same starts and inputs."""
        return replace(self, points=transform(self.points, COARSE_INVERSE_TOLERANCE))

    def get_input_sequences(self, step_count: int) -> np.ndarray:
        """Returns the (n, step_count, input_dim) inputs from each window's start."""
        return self.inputs.take(self.starts[:, None] + np.arange(step_count), axis=0, mode="clip")


class WindowStarts(NamedTuple):
    """The first rows of the training windows and of the held-out windows."""

    training: np.ndarray
    held_out: np.ndarray


@dataclass(frozen=True, eq=False)
class WindowedSystem:
    """A system's windows in scoring coordinates, where the total variance is one and distance is error.

    Attributes:
        system: The system.
        spec: How it is cut.
        seed: Seeds the choice and the order of the windows.
        base: For a longer horizon, the windowed system whose starts and model this one shares.
        cache: See `memoize_on_instance`.
    """

    system: PreparedSystem
    spec: WindowSpec
    seed: int
    base: "WindowedSystem | None" = None
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _UNPICKLED_ATTRIBUTES}

    @memoize_on_instance
    def lengthen_windows(self, point_count: int, lag: float) -> "WindowedSystem":
        """Returns the same system with longer windows."""
        spec = replace(self.spec, point_count=point_count, lag=lag)
        return WindowedSystem(self.system, spec, self.seed, base=self)

    @cached_property
    def scaling(self) -> AffineTransform:
        """Maps the system's whitened states to scoring coordinates."""
        weights = self.system.reduction.compute_metric_weights(self.spec.whitened_dimension_count)
        return AffineTransform.from_matrix(np.diag(weights))

    @cached_property
    def encoder(self) -> AffineTransform:
        """Maps the user's states to scoring coordinates."""
        return self.system.encoder.append_transform(self.scaling)

    @cached_property
    def states(self) -> np.ndarray:
        """All rows in scoring coordinates, smoothed if `spec` says so; shape (sample_count, dim)."""
        if self.base is not None:
            return self.base.states
        states = self.system.whitened_states * self.scaling.matrix.diagonal()
        if self.spec.smoothing_width < _MIN_SMOOTHING_WIDTH:
            return states
        segments = self.system.split_segments(states)
        return np.concatenate([smooth_series(segment, self.spec.smoothing_width) for segment in segments])

    @property
    def offsets(self) -> np.ndarray:
        """The time steps from the start of a window to each of its points."""
        return self.spec.lag * np.arange(self.spec.point_count)

    @property
    def duration(self) -> float:
        """The time steps from the first point of a window to its last."""
        return self.offsets[-1]

    @cached_property
    def is_held_out(self) -> np.ndarray:
        """For each row, whether it is excluded from fitting."""
        block_length = max(self.spec.point_count - 1, _MIN_BLOCK_LENGTH_IN_LAGS) * self.spec.lag
        return self.system.assign_blocks(int(np.ceil(block_length)), _HELD_OUT_PATTERN)

    @cached_property
    def starts(self) -> WindowStarts:
        """The first row of each window."""
        if self.base is None:
            return _choose_starts(self)
        is_long_enough = self.system.rows_after >= self.spec.span
        training, held_out = self.base.starts
        held_out_count = _MAX_LONG_WINDOW_COUNT
        if self.has_model:
            affordable_count = _SIMULATED_STEP_BUDGET // self.spec.span
            held_out_count = min(max(affordable_count, _MIN_LONG_WINDOW_COUNT), _MAX_LONG_WINDOW_COUNT)
        return WindowStarts(
            training=training[is_long_enough[training]],
            held_out=held_out[is_long_enough[held_out]][:held_out_count],
        )

    @cached_property
    def training_windows(self) -> WindowBatch:
        """The windows that maps are fitted to."""
        return self.cut_windows(self.starts.training)

    @cached_property
    def training_rows(self) -> np.ndarray:
        """The rows that are points of training windows, sorted."""
        return np.unique(self.starts.training[:, None] + self.offsets.round().astype(int))

    @cached_property
    def held_out_windows(self) -> WindowBatch:
        """The windows that maps are scored on."""
        windows = self.cut_windows(self.starts.held_out)
        if self.spec.use_linear_model:
            return replace(windows, points=self.simulate_windows(windows))
        return windows

    def cut_windows(self, starts: np.ndarray, offsets: np.ndarray | None = None) -> WindowBatch:
        """Returns the recorded windows from the rows `starts`, at `offsets` or else at the usual points."""
        if offsets is None:
            offsets = self.offsets
        points = interpolate_windows(self.states, self.system.segment_end_indices, starts, offsets)
        return WindowBatch(points, starts, self.system.inputs)

    def resample_windows(self, count: int, *, length_factor: float = 1.0, shift: float = 0.0) -> np.ndarray:
        """Returns the first `count` training windows, `length_factor` times as long, `shift` steps later."""
        offsets = shift + length_factor * self.offsets
        return self.cut_windows(self.starts.training[:count], offsets).points

    @cached_property
    def model(self) -> TransitionModel:
        """The user's step function, or else the linear model if it is adequate, or else a learned model."""
        if self.base is not None:
            return self.base.model
        if self.system.step is not None and not self.spec.use_linear_model:
            return TransitionModel(self.system.step, self.encoder)
        if self.system.linear_model is not None:
            return self.wrap_linear_model(self.system.linear_model)
        return self.learn_model()

    def wrap_linear_model(self, linear_model: LinearModel) -> TransitionModel:
        """Returns a model that runs `linear_model`, whose states are whitened, in scoring coordinates."""
        encoder = AffineTransform.from_matrix(self.scaling.matrix[:, : linear_model.rank])
        return TransitionModel(linear_model.advance_states, encoder)

    def learn_model(self, rows: np.ndarray | None = None, data_fraction: float = 1.0) -> TransitionModel:
        """Learns a nonlinear model.

        Args:
            rows: The rows from which to learn single steps. By default, the model learns strides of a
                fraction of the window's lag, from the rows that are not held out.
            data_fraction: The leading fraction of those rows to use.

        Returns:
            The model.
        """
        stride = 1
        if rows is None:
            stride = max(1, int(self.spec.lag / _MODEL_STEPS_PER_LAG))
            has_successor = self.system.rows_after >= stride
            rows = np.flatnonzero(has_successor & ~self.is_held_out)
            if len(rows) <= 1:
                rows = np.flatnonzero(has_successor)
        rows = rows[: 2 + int(data_fraction * len(rows))]

        # A network is modelled in its principal components: its input-driven directions have a low weight
        # in the score, but affect the next state.
        to_principal_components = self.system.reduction.to_principal_components
        if to_principal_components is None:
            encoder = AffineTransform.from_matrix(np.eye(self.system.dimension))
        else:
            encoder = to_principal_components.invert().append_transform(self.scaling)

        states = encoder.invert()(self.states)
        step = learn_step_function(
            states, self.system.inputs, rows, stride, is_small=self.spec.use_small_model
        )
        return TransitionModel(step, encoder, stride)

    def simulate_windows(
        self, windows: WindowBatch, model: TransitionModel | None = None, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        """Runs this system from the first point of each window, under that window's inputs.

        Args:
            windows: Windows in this system's scoring coordinates.
            model: Replaces this system's own model.
            offsets: The time steps at which to sample each run, in place of the usual points.

        Returns:
            Shape (n, len(offsets), dim).
        """
        if model is None:
            model = self.model
        if offsets is None:
            offsets = self.offsets
        inputs = windows.get_input_sequences(int(np.ceil(offsets[-1] - TIME_TOLERANCE)))
        trajectories = model.simulate_trajectories(windows.points[:, 0], inputs)
        boundaries = trajectories.shape[1] * np.arange(len(trajectories) + 1)
        rows = flatten_to_rows(trajectories)
        return interpolate_windows(rows, boundaries[1:], boundaries[:-1], offsets / model.stride)

    @property
    def has_reference_windows(self) -> bool:
        """Whether recorded windows represent the system. Windows of driven systems differ in their inputs."""
        return not (self.system.is_driven or self.spec.use_linear_model)

    @cached_property
    def reference_residuals(self) -> np.ndarray:
        """The held-out windows less their reconstructions from the training windows."""
        points = self.held_out_windows.points
        return points - project_windows(points, self.training_windows.points)

    @cached_property
    def has_model(self) -> bool:
        """Whether a model represents the system, in place of the reference windows or beside them."""
        if self.base is not None:
            return self.base.has_model
        if not self.has_reference_windows:
            return True
        is_sparse = compute_mean_error(self.reference_residuals) > self.system.thresholds.sparse_window_floor
        return is_sparse and not self.system.reduction.is_noisy

    @cached_property
    def coverage_error(self) -> float:
        """The error of one contiguous half of the recording on the other, beyond what halving explains."""
        windows = self.training_windows
        is_early = windows.starts <= np.median(windows.starts)
        early = windows.points[is_early]
        late = early if is_early.all() else windows.points[~is_early]

        errors = []
        for source, references in ((early, late), (late, early)):
            queries = source[:_COVERAGE_QUERY_COUNT]
            errors.append(compute_mean_error(queries - project_windows(queries, references)))
        expected_error = _HALVING_ERROR_FACTOR * compute_mean_error(self.reference_residuals)
        return subtract_in_quadrature(max(errors), expected_error)

    def compute_residuals(
        self,
        windows: WindowBatch,
        perturbation: np.ndarray | float = 0.0,
        reconstructions: np.ndarray | None = None,
    ) -> np.ndarray:
        """Subtracts from each window the closest behaviour that this system is known to have.

        That is the window's reconstruction from the training windows, or a simulation from its first point.

        Args:
            windows: Windows in this system's scoring coordinates.
            perturbation: Added to the windows before the simulation.
            reconstructions: Replaces the reconstructions from all training windows.

        Returns:
            Residuals with the shape of `windows.points`.
        """
        predictions = []
        if self.has_reference_windows:
            if reconstructions is None:
                reconstructions = project_windows(windows.points, self.training_windows.points)
            predictions.append(reconstructions)
        if self.has_model:
            perturbed_windows = replace(windows, points=windows.points + perturbation)
            predictions.append(self.simulate_windows(perturbed_windows))

        residuals = windows.points - np.array(predictions)
        closest_indices = compute_window_errors(residuals).argmin(axis=0)
        return residuals[closest_indices, np.arange(residuals.shape[1])]


def get_windowed_system(system: PreparedSystem, spec: WindowSpec, seed: int) -> WindowedSystem:
    """Returns `system` cut according to `spec`, from a least-recently-used cache on `system`."""
    cache = system.cache.setdefault(WindowedSystem, {})
    windowed = cache.pop((spec, seed), None)
    if windowed is None:
        windowed = WindowedSystem(system, spec, seed)
    cache[spec, seed] = windowed
    for key in list(cache)[:-_CACHED_SPEC_COUNT]:
        cache.pop(key, None)  # Another thread may have removed it.
    return windowed


@memoize_on_instance
def get_default_windows(system: PreparedSystem) -> WindowedSystem:
    """Returns `system` cut at its own time scale, which resolves its structure best."""
    spec, _ = choose_window_specs(system, system)
    return get_windowed_system(system, spec, seed=0)


def _choose_starts(windowed: WindowedSystem) -> WindowStarts:
    """Chooses shuffled windows, each of which lies wholly in a training block or in a held-out one."""
    system = windowed.system
    span = windowed.spec.span
    starts = np.arange(0, system.sample_count, max(1, int(windowed.spec.lag / _STARTS_PER_LAG)))
    starts = starts[system.rows_after[starts] >= span]
    if not len(starts):
        raise ValueError(
            f"{system.name}: its trials are too short to span two time steps of the other system, "
            f"which takes {span + 1} rows"
        )

    # Trials that converge spend most of their rows at a fixed point, where any two systems agree.
    states = windowed.states[:, :MATCHED_DIMENSION_COUNT]
    intermediate_steps = int(_INTERMEDIATE_SPAN_FRACTION * span)
    intermediate_displacements = compute_squared_norms(states[starts + intermediate_steps] - states[starts])
    displacements = intermediate_displacements + compute_squared_norms(states[starts + span] - states[starts])
    slow_displacement = _SLOW_DISPLACEMENT_FRACTION * np.mean(displacements) + TINY
    rng = np.random.default_rng(windowed.seed)
    is_kept = rng.random(len(starts)) < _MIN_KEEP_PROBABILITY + displacements / slow_displacement
    if is_kept.sum() > _MIN_SUBSAMPLED_WINDOW_COUNT:
        starts = starts[is_kept]
    starts = rng.permutation(starts)

    is_held_out = windowed.is_held_out
    block_indices = np.cumsum(np.diff(is_held_out, prepend=is_held_out[0]))
    is_within_block = block_indices[starts] == block_indices[starts + span]
    training = starts[is_within_block & ~is_held_out[starts]]
    held_out = starts[is_within_block & is_held_out[starts]]
    if min(len(training), len(held_out)) < 2:
        # This is far too little data for a verdict, but a map can still be returned.
        training = starts
        held_out = starts
    return WindowStarts(training[:_MAX_TRAINING_WINDOW_COUNT], held_out[:_MAX_HELD_OUT_WINDOW_COUNT])
