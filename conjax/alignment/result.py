"""The public result of a comparison: the map, the verdict, and the numbers behind both."""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from conjax.alignment.numerics.transforms import (
    AffineTransform,
    KernelTransform,
    RbfResidualLayer,
    Transform,
)
from conjax.alignment.preprocessing.delay_embedding import delay_embed
from conjax.alignment.scoring.directional_error import DirectionalError
from conjax.alignment.verdict.decision import Check
from conjax.reports import alignment_figures, alignment_summary
from conjax.storage import alignments as alignment_storage
from conjax.storage.files import to_json_compatible
from conjax.trials import convert_to_array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]

# The class of each kind of stage in a stored file.
_STAGE_CLASSES: dict[str, type] = {
    "linear": AffineTransform,
    "bend": RbfResidualLayer,
    "kernel": KernelTransform,
}
_STAGE_KINDS = {stage_class: kind for kind, stage_class in _STAGE_CLASSES.items()}


@dataclass(frozen=True)
class SystemSummary:
    """The part of one recording that the comparison used.

    Attributes:
        name: The name of the system.
        samples: The number of time steps outside gaps.
        channels: The number of recorded channels.
        dt: The time between rows, if it is known.
        delays: The number of delay coordinates for each channel; 1 if there is no delay embedding.
        delay_lag: The time steps between delay coordinates.
        kept: The number of directions that the map uses.
        left_out: The fraction of the variance outside those directions.
        unscored: The fraction that the map uses and the score does not. It is zero except in format 1.
        multipliers: If the dynamics are linear, each eigenvalue as [real, imaginary, standard error].
    """

    name: str
    samples: int
    channels: int
    dt: float | None
    delays: int
    delay_lag: int
    kept: int
    left_out: float
    unscored: float = 0.0
    multipliers: list[list[float]] = field(default_factory=list)

    @property
    def state_dimension(self) -> int:
        """The length of a state, or of a delay vector."""
        return self.channels * self.delays


@dataclass(frozen=True, eq=False, repr=False)
class FittedMap:
    """A map from system a to system b, in the user's units.

    Attributes:
        a: The source system.
        b: The target system.
        map: The family: "orthogonal", "affine", "flow" or "kernel".
        transform: The stages of the map.
    """

    a: SystemSummary
    b: SystemSummary
    map: str
    transform: Transform

    def forward(self, x: Any) -> np.ndarray:
        """Maps states of a to states of b.

        Args:
            x: States of shape (..., channels). If a is delay-embedded, either its delay vectors or its
                series, of shape (..., time, channels); the first rows of a series have no past and give NaN.

        Returns:
            States of b, with NaN where `x` has a NaN. If b is delay-embedded, these are delay vectors, whose
            first columns are the series.

        Raises:
            ValueError: If the last axis of `x` has the wrong length.
        """
        return self.transform(_convert_to_states(x, self.a))

    def inverse(self, y: Any) -> np.ndarray:
        """Maps states of b to states of a. See `forward` for the shapes."""
        return self.transform.invert()(_convert_to_states(y, self.b))

    @property
    def matrix(self) -> np.ndarray | None:
        """The matrix for which `forward(x)` is `x @ matrix.T + offset`, or None for a nonlinear map."""
        return self.transform.affine_part.matrix if self._is_affine_family else None

    @property
    def offset(self) -> np.ndarray | None:
        """The offset that goes with `matrix`, or None for a nonlinear map."""
        return self.transform.affine_part.offset if self._is_affine_family else None

    @property
    def _is_affine_family(self) -> bool:
        return self.map in ("orthogonal", "affine")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Alignment(FittedMap):
    """A map from system a to system b, and whether it is a conjugacy. docs/align.md defines the terms.

    Attributes:
        verdict: "conjugate", "different" or "inconclusive".
        reason: Why that verdict was reached, or what would settle an inconclusive one.
        score: The held-out error beyond the noise floor, in standard deviations, at the worst horizon.
        interval: The 95% interval of the score, as (lower, upper). None in files of format 1.
        tolerance: The largest score that counts as conjugate. None in files of format 1.
        witness: For "different", the invariant that differs, in words and numbers, if one is known.
        checks: The record of each rule, in order, up to the one that decided.
        matched: What the map was fitted to: "rows", "linear models", "simulations", "trials" or "windows".
        alternatives: Other maps that fit about as well, for example under a symmetry.
        ambiguous: Whether such maps exist.
        time_scale: If it was fitted, the time that b takes for what a does in unit time.
        control_score: The excess error of the same search on a known conjugacy, if one was run.
        losses: With step functions, the "commuting" and "rollout" losses and the "step_residual".
        a_to_b: The errors of the map, at the first horizon.
        b_to_a: The errors of its inverse, at the first horizon.
        figure_data: The arrays that `plot` draws.
        input_digest: From `pairwise`, a digest of the two systems and the options.
    """

    verdict: str
    reason: str
    score: float
    interval: tuple[float, float] | None
    tolerance: float | None
    witness: str | None
    checks: tuple[Check, ...]
    matched: str | None
    alternatives: tuple[FittedMap, ...]
    ambiguous: bool
    time_scale: float | None
    control_score: float | None
    losses: dict[str, float] | None
    a_to_b: DirectionalError
    b_to_a: DirectionalError
    figure_data: dict[str, np.ndarray]
    input_digest: str | None = None

    def to_dict(self, maps: bool = True) -> dict[str, Any]:
        """Converts the result to JSON values. Only `save` can store a nonlinear map.

        Args:
            maps: Whether to include the matrix, the offset and the singular values of the map.

        Returns:
            The fields by name, with the number of alternatives in place of the maps themselves.
        """
        record = alignment_storage.encode_alignment_fields(self)
        if maps:
            record["matrix"] = self.matrix
            record["offset"] = self.offset
            record["singular_values"] = self.figure_data.get("singular_values")
        record["alternatives"] = len(self.alternatives)
        return to_json_compatible(record)

    def plot(self, path: PathLike | None = None) -> "Figure":
        """Draws the mapped states, the residuals, the error by horizon, and the spectrum.

        Args:
            path: If given, the image file to write.

        Returns:
            The Matplotlib figure.
        """
        return alignment_figures.draw_alignment(self.to_dict(), self.figure_data, path)

    def save(self, path: PathLike) -> None:
        """Writes one file for `load_alignment`, at exactly `path`: no suffix is added."""
        transforms = []
        for fitted_map in (self, *self.alternatives):
            transforms.append([(_STAGE_KINDS[type(stage)], stage) for stage in fitted_map.transform.stages])
        alignment_storage.write_alignment(path, self, transforms)

    def __repr__(self) -> str:
        return alignment_summary.summarize_alignment(self.to_dict())


def load_alignment(path: PathLike) -> Alignment:
    """Opens a file that `Alignment.save` wrote, in this release or an earlier one. Nothing is unpickled.

    Args:
        path: The file.

    Returns:
        The alignment.

    Raises:
        ValueError: If the file is missing, damaged, or from a later release.
    """
    with alignment_storage.open_alignment(path) as stored:
        fields = dict(stored.fields)
        fields["a"] = SystemSummary(**fields["a"])
        fields["b"] = SystemSummary(**fields["b"])
        fields["a_to_b"] = DirectionalError(**fields["a_to_b"])
        fields["b_to_a"] = DirectionalError(**fields["b_to_a"])
        fields["checks"] = tuple(Check(**check) for check in fields["checks"])

        maps = []
        for stages in stored.transforms:
            transform = Transform(tuple(_STAGE_CLASSES[kind](**arguments) for kind, arguments in stages))
            fitted_map = FittedMap(fields["a"], fields["b"], fields["map"], transform)
            _check_map_shape(fitted_map)
            maps.append(fitted_map)
        return Alignment(**fields, transform=maps[0].transform, alternatives=tuple(maps[1:]))


def _check_map_shape(fitted_map: FittedMap) -> None:
    shape = fitted_map.transform(np.zeros(fitted_map.a.state_dimension)).shape
    expected_shape = (fitted_map.b.state_dimension,)
    if shape != expected_shape:
        raise ValueError(f"its map returns the shape {shape}, but its header states {expected_shape}")


def _convert_to_states(data: Any, system: SystemSummary) -> np.ndarray:
    """Converts a user's array to states of shape (..., system.state_dimension)."""
    states = convert_to_array(data, "states")
    dimension = system.state_dimension

    if system.channels == 1 and states.ndim > 0 and states.shape[-1] != dimension:
        lacks_channel_axis = states.ndim == 1 or states.shape[-1] > 1
        if lacks_channel_axis:
            states = states[..., None]
    is_series = states.ndim > 1 and states.shape[-1] == system.channels
    if system.delays > 1 and is_series:
        states = delay_embed(states, system.delays, system.delay_lag)

    if states.shape[-1:] != (dimension,):
        raise ValueError(f"states of {system.name} must have shape (..., {dimension}), got {states.shape}")
    return states
