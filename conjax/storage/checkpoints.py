"""Orbax checkpoints of a run in progress, with one subdirectory for each step.

Orbax interprets a path as a glob pattern, so it is only given a copy in a temporary directory, and never a
path that the user chose.
"""

import contextlib
import errno
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from conjax.storage.files import open_atomic_write
from conjax.storage.run_migrations import migrate_checkpoint_layout
from conjax.storage.trees import from_arrays, to_arrays

_KEPT_CHECKPOINT_COUNT = 2
"""The checkpoint before the newest is kept in case the newest is damaged."""
_METADATA_BYTES = 2**18
"""The disk space allowed for Orbax's metadata, in addition to the arrays."""
_MAX_CAUSE_LENGTH = 200
"""Orbax's error messages can be several pages long."""


class _DamagedCheckpointError(Exception):
    """The content of a checkpoint is invalid. Any other exception is a fault of the environment."""


def save_checkpoint(directory: Path, step: int, tree: Any) -> None:
    """Saves a checkpoint, and removes all but the newest two.

    The checkpoint is written under a temporary name and then renamed, so it is never incomplete.

    Args:
        directory: The directory of a run's checkpoints. Its parent must exist.
        step: The training step. Checkpoints of this step or later ones are removed.
        tree: A pytree of arrays.

    Raises:
        OSError: If the checkpoint cannot be saved. Those of earlier steps are kept.
    """
    partial_checkpoint = directory / f"{step}.tmp"
    try:
        directory.mkdir(exist_ok=True)
        earlier_steps = [saved_step for saved_step in _list_steps(directory) if saved_step < step]
        _remove_other_checkpoints(directory, earlier_steps)
        with _write_temporary_checkpoint(to_arrays(tree)) as checkpoint:
            shutil.copytree(checkpoint, partial_checkpoint, copy_function=_copy_durably)
        partial_checkpoint.rename(directory / str(step))
    except Exception as error:
        saved_steps = _list_steps(directory)
        _remove_other_checkpoints(directory, saved_steps)
        if saved_steps:
            fallback = f"the checkpoint of step {saved_steps[-1]} is kept"
        else:
            fallback = "there is no earlier one"
        raise OSError(
            f"cannot save a checkpoint in {directory} through the temporary directory (TMPDIR): "
            f"{_format_cause(error)}; {fallback}"
        ) from error
    _remove_other_checkpoints(directory, _list_steps(directory)[-_KEPT_CHECKPOINT_COUNT:])


def restore_checkpoint(directory: Path, template: Any) -> Any:
    """Restores the newest checkpoint that is not damaged, with a warning for each that is.

    Args:
        directory: The directory of a run's checkpoints, which need not exist.
        template: A pytree of arrays with the expected structure and shapes.

    Returns:
        A pytree like `template`, or None if there are no checkpoints.

    Raises:
        ValueError: If every checkpoint is damaged.
        OSError: If a fault of the environment, such as a full disk, prevents a checkpoint from being read.
            No older checkpoint is then tried.
    """
    steps = _list_steps(directory)
    for step in reversed(steps):
        checkpoint = directory / str(step)
        try:
            return _read_checkpoint(checkpoint, template)
        except _DamagedCheckpointError as error:
            message = f"the checkpoint {checkpoint} is damaged or truncated ({error})"
            if step == steps[0]:
                raise ValueError(
                    f"{message}, and no earlier one is left; remove {directory} to restart from step 0"
                ) from error
            logging.getLogger("conjax").warning("%s; trying the previous checkpoint", message)
        except Exception as error:
            raise OSError(
                f"cannot read the checkpoint {checkpoint} through the temporary directory (TMPDIR): "
                f"{_format_cause(error)}; the checkpoint is unchanged, so repeat the command once that "
                "fault is corrected"
            ) from error
    return None


def _read_checkpoint(checkpoint: Path, template: Any) -> Any:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        copy = shutil.copytree(checkpoint, Path(temporary_directory, "step"))
        migrate_checkpoint_layout(copy)
        arrays = _restore_arrays(copy, template)
    try:
        return from_arrays(template, arrays)
    except ValueError as error:
        raise _DamagedCheckpointError(_format_cause(error)) from error


def _restore_arrays(checkpoint: Path, template: Any) -> dict[str, Any]:
    """Reads a checkpoint with Orbax, whose exception types do not distinguish damage from other faults.

    A checkpoint counts as damaged only if reading it fails both before and after a control checkpoint of the
    same size is written and read successfully.
    """
    with contextlib.suppress(Exception):
        return _create_checkpointer().restore(checkpoint)

    with _write_temporary_checkpoint(to_arrays(template)) as control:
        _create_checkpointer().restore(control)

    try:
        return _create_checkpointer().restore(checkpoint)
    except Exception as error:
        is_system_error = isinstance(error, OSError) and error.errno not in (None, errno.ENOENT)
        if is_system_error or isinstance(error, MemoryError):
            raise
        raise _DamagedCheckpointError(_format_cause(error)) from error


@contextlib.contextmanager
def _write_temporary_checkpoint(arrays: Mapping[str, np.ndarray]) -> Iterator[Path]:
    byte_count = _METADATA_BYTES + sum(array.nbytes for array in arrays.values())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        # A trial write detects a full disk before Orbax does, whose threads would each print a traceback.
        with tempfile.TemporaryFile(dir=temporary_directory) as trial_file:
            trial_file.write(bytes(byte_count))
        checkpoint = Path(temporary_directory, "step")
        _create_checkpointer().save(checkpoint, arrays)
        yield checkpoint


def _create_checkpointer() -> Any:
    import orbax.checkpoint as ocp  # This import takes over a second.

    # Every process holds the whole state, so process 0 saves it without synchronizing with the others.
    options = ocp.options.MultiprocessingOptions(primary_host=0, active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _copy_durably(source: str, destination: str) -> None:
    """Copies a file, and flushes the copy to the disk."""
    with open_atomic_write(Path(destination)) as file:
        file.write(Path(source).read_bytes())


def _list_steps(directory: Path) -> list[int]:
    """Returns the steps of the complete checkpoints, in ascending order."""
    try:
        names = os.listdir(directory)  # Unlike a glob, this raises if the directory is unreadable.
    except FileNotFoundError:
        return []
    return sorted(int(name) for name in names if name.isdigit())


def _remove_other_checkpoints(directory: Path, kept_steps: list[int]) -> None:
    """Removes every partial checkpoint, and every complete one whose step is not in `kept_steps`."""
    kept_names = {str(step) for step in kept_steps}
    for path in directory.glob("[0-9]*"):
        if path.name not in kept_names:
            shutil.rmtree(path, ignore_errors=True)


def _format_cause(error: Exception) -> str:
    """Returns one short line that describes `error`."""
    message = str(error)
    if isinstance(error, shutil.Error):  # It holds a (source, destination, message) for each file.
        _, _, message = error.args[0][0]
    if "No space left" in message:
        return "no space left on the device"
    line = " ".join(message.split()) or type(error).__name__
    summary, _, _ = line.partition(" [")  # TensorStore appends its source locations in brackets.
    return summary[:_MAX_CAUSE_LENGTH]
