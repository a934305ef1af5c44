"""Writes the figures of runs and studies to files."""

from pathlib import Path

from matplotlib.figure import Figure

from conjax.storage.files import open_atomic_write

_DOTS_PER_INCH = 110  # Legible on a screen, in a small file.


def save_figure(figure: Figure, path: Path) -> None:
    """Writes `figure` to `path` as a PNG file, atomically, so that an interruption leaves no partial file."""
    with open_atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=_DOTS_PER_INCH)
