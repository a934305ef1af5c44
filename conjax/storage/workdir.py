"""A work directory, whose manifest ties it to one run or study, and which one process uses at a time."""

import contextlib
import importlib.metadata
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import conjax
from conjax.config.schema import RESUMABLE_FIELDS
from conjax.storage.files import MANIFEST_FILE, read_json, to_json_compatible, write_json
from conjax.storage.locks import lock_directory
from conjax.storage.run_migrations import fill_added_fields, omit_format_1_fingerprint

FORMAT_VERSIONS = {"run": 2, "study": 1}
"""The current format version of each kind of work directory."""
RESULTS_FILE = "results.json"
MODELS_FILE = "models.npz"

Fingerprints = Mapping[str, list[list[float]]]
"""Numerical summaries of user code and weights, from `conjax.training.fingerprints`.

The first word of each name is a config field. The first value of each row is the scale of that row.
"""

_RECORDED_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "diffrax", "orbax-checkpoint", "numpy")
_ROUNDING_TOLERANCE = 1e-3
"""The relative tolerance of a fingerprint, which allows for rounding that differs between machines."""
_SAMPLING_TOLERANCES = {"data.system start": 0.03}
"""The larger tolerances of fingerprints that are statistics of random samples."""
_MAX_REPORTED_FIELDS = 4
"""Limits the length of the error message about a changed config."""


@contextlib.contextmanager
def lock_work_directory(
    directory: Path, kind: str, config: Mapping[str, Any], fingerprints: Fingerprints | None = None
) -> Iterator[None]:
    """Locks a work directory, and creates it and its manifest if they do not exist.

    Args:
        directory: A directory that is new, empty, or holds the same run or study.
        kind: "run" or "study".
        config: The config, by dotted name.
        fingerprints: The fingerprints of the user code and weights that `config` names.

    Raises:
        ValueError: If `directory` is in use, or `check_work_directory` rejects it.
    """
    config = to_json_compatible(config)
    fingerprints = fingerprints or {}
    check_work_directory(directory, kind, config, fingerprints)
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory):
        # Another process may have written to the directory between the first check and the lock.
        check_work_directory(directory, kind, config, fingerprints)
        if not (directory / MANIFEST_FILE).exists():
            _write_manifest(directory, kind, config, fingerprints)
        yield


def check_work_directory(
    directory: Path,
    kind: str,
    config: Mapping[str, Any],
    fingerprints: Fingerprints,
    ignored_fields: tuple[str, ...] = (),
) -> None:
    """Checks that `directory` is new, empty apart from hidden files, or holds the same run or study.

    Args:
        directory: The work directory.
        kind: "run" or "study".
        config: The config, by dotted name.
        fingerprints: The fingerprints of the user code and weights that `config` names.
        ignored_fields: Fields that may differ from the stored config, in addition to `RESUMABLE_FIELDS`.

    Raises:
        ValueError: If `directory` holds anything else.
    """
    if directory.exists() and not directory.is_dir():
        raise ValueError(f"the work directory {directory} is a file")
    if not any(directory.glob("[!.]*")):
        return
    try:
        stored_config = read_stored_config(directory, kind)
    except ValueError as error:
        raise ValueError(f"the work directory is not empty, and {error}; choose another --workdir") from error

    differences = []
    for name, stored_value in stored_config.items():
        if name in ignored_fields or name in RESUMABLE_FIELDS or name not in config:
            continue
        if config[name] != stored_value:
            description = "a different list" if isinstance(stored_value, list) else repr(stored_value)
            differences.append(f"{name} was {description}")
    if differences:
        raise ValueError(
            f"the work directory {directory} holds another {kind}, whose config differs: "
            f"{', '.join(differences[:_MAX_REPORTED_FIELDS])}; "
            "choose another --workdir, or restore the config to resume"
        )

    changed_fields = find_changed_fingerprints(directory, fingerprints)
    if changed_fields:
        field = changed_fields[0]
        raise ValueError(
            f"the work directory {directory} holds another {kind}: {field} ({config[field]}) has been "
            "changed since it began; choose another --workdir, or undo the change to resume"
        )


def read_stored_config(directory: Path, kind: str) -> dict[str, Any]:
    """Reads the config from the manifest of a work directory.

    Args:
        directory: The work directory.
        kind: "run" or "study".

    Returns:
        The config by dotted name, with default values for the fields that its format did not have.

    Raises:
        ValueError: If `directory` has no manifest of that `kind`, or one of a newer format.
    """
    manifest = None
    if (directory / MANIFEST_FILE).is_file():
        manifest = read_json(directory / MANIFEST_FILE)
    if not isinstance(manifest, dict) or manifest.get("format") != f"conjax.{kind}":
        raise ValueError(f"{directory} does not hold a conjax {kind}")
    if manifest["version"] > FORMAT_VERSIONS[kind]:
        raise ValueError(f"{directory} has format version {manifest['version']}, which needs a newer conjax")
    return fill_added_fields(manifest["config"], kind)


def find_changed_fingerprints(directory: Path, fingerprints: Fingerprints) -> list[str]:
    """Compares `fingerprints` with those in the manifest of `directory`, where both have the same name.

    Returns:
        The sorted config fields whose code or weights have changed since the manifest was written.
    """
    stored_fingerprints = read_json(directory / MANIFEST_FILE).get("fingerprints", {})
    changed_fields = set()
    for name in stored_fingerprints.keys() & fingerprints.keys():
        tolerance = _SAMPLING_TOLERANCES.get(name, _ROUNDING_TOLERANCE)
        if not _is_fingerprint_close(stored_fingerprints[name], fingerprints[name], tolerance):
            changed_fields.add(name.split()[0])
    return sorted(changed_fields)


def _is_fingerprint_close(stored: list[list[float]], current: list[list[float]], tolerance: float) -> bool:
    # JSON stores every non-finite value as null, so both sides are converted to make each of them NaN.
    stored_values = np.array(to_json_compatible(stored), float)
    current_values = np.array(to_json_compatible(current), float)
    if stored_values.shape != current_values.shape:
        return False
    row_scales = stored_values[:, :1]
    exceeds_tolerance = abs(stored_values - current_values) > tolerance * row_scales
    differs_in_finiteness = np.isnan(stored_values) != np.isnan(current_values)
    return not (exceeds_tolerance | differs_in_finiteness).any()


def _write_manifest(
    directory: Path, kind: str, config: Mapping[str, Any], fingerprints: Fingerprints
) -> None:
    versions = {"conjax": conjax.__version__, "python": platform.python_version()}
    for library in _RECORDED_LIBRARIES:
        versions[library] = importlib.metadata.version(library)
    manifest = {
        "format": f"conjax.{kind}",
        "version": FORMAT_VERSIONS[kind],
        "config": config,
        "versions": versions,
        "fingerprints": omit_format_1_fingerprint(fingerprints),
    }
    write_json(directory / MANIFEST_FILE, manifest)
