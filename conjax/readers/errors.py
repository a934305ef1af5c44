"""Formatting of the readers' error messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# A file can have thousands of columns or arrays. A message lists this many, and counts the rest.
MAX_LISTED_NAMES = 12
# The number of characters of a file's content that a message quotes.
MAX_QUOTED_LENGTH = 40


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Converts any exception to a ValueError whose message starts with `prefix`, usually a file name."""
    try:
        yield
    except (ValueError, PermissionError) as error:
        raise ValueError(f"{prefix}: {error}") from error
    except Exception as error:  # Parsers raise almost any exception type on corrupt data.
        raise ValueError(f"{prefix}: truncated or unreadable ({type(error).__name__}: {error})") from error


def format_names(names: Iterable[str]) -> str:
    """Joins the first `MAX_LISTED_NAMES` names with commas, and appends the count of the others."""
    all_names = list(names)
    text = ", ".join(all_names[:MAX_LISTED_NAMES])
    omitted_count = len(all_names) - MAX_LISTED_NAMES
    if omitted_count > 0:
        text += f" and {omitted_count} more"
    return text


def format_excerpt(value: object) -> str:
    """Returns the first `MAX_QUOTED_LENGTH` characters of `str(value)`."""
    return str(value)[:MAX_QUOTED_LENGTH]
