"""Upgrades the header of a stored alignment to the current version. Its arrays have never changed."""

from collections.abc import Callable
from typing import Any

Header = dict[str, Any]


def _migrate_version_1(header: Header) -> Header:
    """Adds the keys that version 2 introduced, with the values that mean "not measured"."""
    header = {
        **header,
        "interval": None,
        "tolerance": None,
        "witness": None,
        "matched": None,
        "checks": [],
        "alternatives": [],
    }
    for key in ("a", "b"):
        header[key] = {**header[key], "multipliers": []}
    for key in ("a_to_b", "b_to_a"):
        header[key] = {**header[key], "noise": 0.0, "standard_error": 0.0}
    return header


# Each function converts a header of its version to the next version.
_MIGRATIONS: dict[int, Callable[[Header], Header]] = {1: _migrate_version_1}


def migrate_alignment_header(header: Header, target_version: int) -> Header:
    """Returns `header` converted from its own "version" to `target_version`."""
    for version in range(header["version"], target_version):
        header = {**_MIGRATIONS[version](header), "version": version + 1}
    return header
