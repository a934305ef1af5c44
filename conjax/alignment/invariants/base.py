"""The protocol of an invariant, and the result that it passes on."""

import abc
import enum
from dataclasses import dataclass
from typing import ClassVar

from conjax.alignment.scoring.system_pair import SystemPair


@dataclass(frozen=True)
class InvariantMismatch:
    """An invariant that differs between two systems.

    Attributes:
        description: The two values in words, which become `Alignment.witness`.
        effect_size: A difference in standard deviations that no map can remove, or 0 if none is known.
    """

    description: str
    effect_size: float = 0.0


class InvariantRole(enum.Enum):
    """When an invariant is compared, and what a mismatch is used for."""

    OVERRIDES_FIT = enum.auto()
    """Always compared. Its effect size bounds the score from below, even if a map appears to fit."""

    EXPLAINS_FAILED_FIT = enum.auto()
    """Compared if no map fits between systems that are not both linear."""

    SKIPS_SEARCH = enum.auto()
    """Compared before the search, which it replaces if a quick affine map is also far from fitting."""


class Invariant(abc.ABC):
    """A quantity that conjugate systems share.

    A subclass implements `compare_systems`, and is listed in `registry.INVARIANTS`. It should measure each
    system in a function decorated with `memoize_on_instance`, so that `pairwise` does so only once.
    """

    role: ClassVar[InvariantRole] = InvariantRole.EXPLAINS_FAILED_FIT

    requires_equal_speed: ClassVar[bool] = False
    """Whether the comparison is skipped under `fit_time_scale=True`."""

    @abc.abstractmethod
    def compare_systems(self, pair: SystemPair) -> InvariantMismatch | None:
        """Returns the mismatch, or None if the values agree within their uncertainty or are unmeasurable."""


def format_mismatch(pair: SystemPair, quantity: str, value_a: str, value_b: str) -> str:
    """Returns a description such as "a has the period 40, and b 50"."""
    return f"{pair.a.name} has {quantity} {value_a}, and {pair.b.name} {value_b}"
