"""Size limits, which the readers check before they allocate memory."""

from pathlib import Path

GIBIBYTE = 2**30
MAX_ARRAY_BYTES = 2 * GIBIBYTE
MAX_TEXT_BYTES = GIBIBYTE
_FLOAT64_BYTES = 8


def check_byte_count(byte_count: float, max_bytes: int = MAX_ARRAY_BYTES) -> None:
    """Raises ValueError if `byte_count` exceeds `max_bytes`."""
    if byte_count > max_bytes:
        raise ValueError(
            f"too large: {byte_count / GIBIBYTE:,.2f} GiB exceeds the limit of {max_bytes / GIBIBYTE:g} GiB"
        )


def check_element_count(element_count: float) -> None:
    """Raises ValueError if that many float64 values exceed `MAX_ARRAY_BYTES`, whatever the stored type."""
    check_byte_count(_FLOAT64_BYTES * element_count)


def check_file(path: Path) -> None:
    """Raises ValueError unless `path` is a regular file that is not empty."""
    if not path.exists():
        raise ValueError("no such file")
    if not path.is_file():
        raise ValueError("not a regular file")
    if path.stat().st_size == 0:
        raise ValueError("the file is empty")
