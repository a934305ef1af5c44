"""Normalizes trial and condition labels, so that equal labels compare equal however they were stored."""

import numpy as np
import pandas as pd

from conjax.readers.cells import MISSING_VALUE_MARKERS, is_number, parse_number

# None is a missing label.
Label = int | float | str | None

_BOOLEAN_LABELS = {"True": "1", "False": "0"}
# Rounding to this many digits removes the error of float64 arithmetic, as in 0.1 + 0.2.
_SIGNIFICANT_DIGITS = 12


def encode_labels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Encodes labels as integers. The values 3, 3.0 and "3" are the same label.

    Args:
        values: A (rows,) array of any type.

    Returns:
        The (rows,) index of each value among the distinct labels, which is -1 for a missing label, and the
        distinct labels in order of first appearance.
    """
    raw_codes, raw_labels = pd.factorize(values, use_na_sentinel=False)
    normalized_labels = np.array([_normalize_label(value) for value in raw_labels], object)
    code_by_raw_code, labels = pd.factorize(normalized_labels)
    return code_by_raw_code[raw_codes], labels


def round_significant_digits(number: float) -> float:
    """Returns `number` rounded to `_SIGNIFICANT_DIGITS` digits."""
    return float(f"{number:.{_SIGNIFICANT_DIGITS}g}")


def _normalize_label(value: object) -> Label:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    text = str(value).strip()
    text = _BOOLEAN_LABELS.get(text, text)
    if text in MISSING_VALUE_MARKERS:
        return None
    if not is_number(text):
        return text
    number = parse_number(text)
    if number.is_integer():
        return int(number)
    return round_significant_digits(number)
