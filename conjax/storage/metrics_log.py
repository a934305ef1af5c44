"""The training log of a run: one JSON object per line, each with a "step"."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conjax.storage.files import open_atomic_write, to_json_compatible

METRICS_FILE = "metrics.jsonl"


def append_metrics_row(run_directory: Path, row: Mapping[str, Any]) -> None:
    """Appends `row` and flushes it to the disk, so that a checkpoint is never ahead of the log.

    Raises:
        OSError: If the write fails. The message names the file.
    """
    path = run_directory / METRICS_FILE
    try:
        with open(path, "a") as file:
            file.write(json.dumps(to_json_compatible(row)) + "\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def read_metrics_rows(run_directory: Path) -> list[dict[str, Any]]:
    """Reads the log of a run.

    Returns:
        The rows in order, without a last line that a kill truncated. The list is empty if there is no log.

    Raises:
        ValueError: If a complete line is not valid JSON.
    """
    path = run_directory / METRICS_FILE
    if not path.exists():
        return []
    complete_lines = path.read_text().split("\n")[:-1]
    try:
        return [json.loads(line) for line in complete_lines]
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from error


def truncate_metrics_rows(run_directory: Path, step: int) -> None:
    """Removes the rows after `step`, which a run that resumes from `step` writes again."""
    rows = [row for row in read_metrics_rows(run_directory) if row["step"] <= step]
    with open_atomic_write(run_directory / METRICS_FILE) as file:
        for row in rows:
            file.write(json.dumps(row).encode() + b"\n")
