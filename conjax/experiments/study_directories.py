"""The directories of a study's runs, each named `<config hash>-seed<seed>`."""

import hashlib
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from conjax.config.components import depends_on_user_files
from conjax.config.loading import flatten_config
from conjax.config.schema import RESUMABLE_FIELDS
from conjax.storage.files import MANIFEST_FILE, read_json
from conjax.storage.run_migrations import select_identifying_fields
from conjax.storage.workdir import RESULTS_FILE

_RUNS_DIRECTORY = "runs"
_HASH_LENGTH = 10


def hash_run_config(run: ConfigDict) -> str:
    """Returns a hexadecimal hash of a run's config, which is the same for every seed.

    Fields that are zero, empty or false are omitted, so that a release can add such fields without renaming
    stored runs.
    """
    fields = select_identifying_fields(flatten_config(run))
    ignored_names = ("seed", *RESUMABLE_FIELDS)
    hashed_fields = sorted(
        (name, value) for name, value in fields.items() if value and name not in ignored_names
    )
    return hashlib.sha256(repr(hashed_fields).encode()).hexdigest()[:_HASH_LENGTH]


def get_run_directory(study_directory: Path, run: ConfigDict) -> Path:
    """Returns the work directory of the run with the config `run`, which need not exist."""
    return study_directory / _RUNS_DIRECTORY / f"{hash_run_config(run)}-seed{run.seed}"


def read_run_results(study_directory: Path, run: ConfigDict) -> dict[str, Any]:
    """Returns the content of a finished run's results.json."""
    return read_json(get_run_directory(study_directory, run) / RESULTS_FILE)


def find_reference_run(study_directory: Path, run: ConfigDict) -> Path | None:
    """Finds a run whose fingerprints show whether the user's files have changed since the study began.

    Returns:
        The directory of a started run with the same config and any seed. None if there is no such run, or
        if the config names no file of the user's.
    """
    if not depends_on_user_files(run):
        return None
    manifests = (study_directory / _RUNS_DIRECTORY).glob(f"{hash_run_config(run)}-seed*/{MANIFEST_FILE}")
    return min((manifest.parent for manifest in manifests), default=None)
