"""The table of correspondence methods."""

from conjax.alignment.correspondence.base import CorrespondenceMethod
from conjax.alignment.correspondence.linear_models import LinearModelMethod
from conjax.alignment.correspondence.paired_rows import PairedRowMethod
from conjax.alignment.correspondence.simulation import SimulationMethod
from conjax.alignment.correspondence.trials import TrialMethod
from conjax.alignment.correspondence.windows import WindowMethod

CORRESPONDENCE_METHODS: list[CorrespondenceMethod] = [
    PairedRowMethod(),
    LinearModelMethod(),
    SimulationMethod(),
    TrialMethod(),
    WindowMethod(),
]
"""The applicable methods run in this order, until one of them returns a final result."""
