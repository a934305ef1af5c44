"""The directory of `conjax align --out`, which a command can resume after being killed at any point.

A command locks the directory and writes every file into a staging subdirectory, `unfinished-<digest>`.
It then publishes them:

1. It writes the new results.json, which lists the staged files, into the staging directory.
2. It moves any earlier results.json there as replaced.json, deletes the files that this lists, and then
   deletes replaced.json.
3. It moves the staged files into the output directory, with results.json last.

A results.json in the output directory is therefore always complete, and every other file of a result is
listed in one of these records. The next command uses them to roll back an interrupted publication.
"""

import contextlib
import json
import os
import re
import shutil
from collections import UserDict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import conjax
from conjax.storage.files import MANIFEST_FILE, open_atomic_write, write_json
from conjax.storage.locks import LOCK_FILE, lock_directory

RESULTS = "results.json"
SCORES_FIGURE = "scores.png"
_REPLACED_RESULTS = "replaced.json"
_DESCRIPTION = "command.json"
_RESULT_FILE_PATTERN = re.compile(r"results\.json|scores\.png|alignment(-\d+-\d+)?\.(npz|png)")
_STAGING_PATTERN = re.compile(r"unfinished-[0-9a-f]{12}")

type PairIndex = tuple[int, int]


class AlignmentCheckpointStore(UserDict[PairIndex, "conjax.Alignment"]):
    """A `store` for `pairwise` that saves each alignment in a staging directory as it arrives."""

    def __init__(self, directory: Path, names: Sequence[str]) -> None:
        super().__init__()
        self.directory = directory
        self.names = list(names)
        self._saved_pairs: set[PairIndex] = set()

    def get_path(self, pair: PairIndex) -> Path:
        """Returns the path of a pair's archive in the staging directory."""
        if len(self.names) == 2:
            return self.directory / "alignment.npz"
        return self.directory / f"alignment-{pair[0]}-{pair[1]}.npz"

    def load_alignments(self, directory: Path) -> None:
        """Adds the alignments in `directory`. A damaged archive is skipped, so that it is computed again."""
        for path in filter(_is_result_file, directory.glob("alignment*.npz")):
            first, second = map(int, path.stem.split("-")[1:] or (0, 1))
            with contextlib.suppress(ValueError):
                self.data[first, second] = conjax.load_alignment(path)
                if directory == self.directory:
                    self._saved_pairs.add((first, second))

    def __setitem__(self, pair: PairIndex, alignment: "conjax.Alignment") -> None:
        self.data[pair] = alignment
        self._saved_pairs.discard(pair)
        # A full disk must not abort the computation of the verdict. The save is retried before publication.
        with contextlib.suppress(OSError):
            self.save_alignment(pair)

    def save_alignment(self, pair: PairIndex) -> None:
        """Writes a pair's archive, unless it is already in the staging directory."""
        if pair in self._saved_pairs:
            return
        if not (self.directory / _DESCRIPTION).exists():
            self.directory.mkdir(exist_ok=True)
            write_json(self.directory / _DESCRIPTION, {"conjax": conjax.__version__, "names": self.names})
        self.data[pair].save(self.get_path(pair))
        self._saved_pairs.add(pair)


class OutputDirectory:
    """A locked output directory, from `open_output_directory`.

    Attributes:
        path: The value of `--out`.
        store: The alignments computed so far. Its `directory` is where all other files are staged.
    """

    def __init__(self, path: Path, names: Sequence[str], digest: str, overwrite: bool) -> None:
        self.path = path
        self.store = AlignmentCheckpointStore(path / f"unfinished-{digest}", names)
        self._digest = digest
        self._overwrite = overwrite
        self._resumes_published_result = False

    def recover(self) -> None:
        """Rolls back any interrupted publication, and loads the alignments that this command can reuse.

        Raises:
            ValueError: If the directory holds files that this command may not replace.
        """
        if (self.path / RESULTS).exists():
            self._resumes_published_result = self._was_killed_after_publishing()
        else:
            for staging_directory in self._list_staging_directories():
                self._roll_back(staging_directory)

        self._list_replaceable_files()
        if self._resumes_published_result:
            self.store.load_alignments(self.path)
        self.store.load_alignments(self.store.directory)

    def publish(self, results: Mapping[str, Any]) -> None:
        """Writes `results` to results.json, and replaces any earlier result with the staged files."""
        staging_directory = self.store.directory
        staged_names = {path.name for path in _list_result_files(staging_directory)}
        written = sorted(staged_names - {RESULTS})
        text = json.dumps({**results, "command_digest": self._digest, "written": written}, indent=2)
        replaced_files = self._list_replaceable_files()  # Another program may have added a file.
        with open_atomic_write(staging_directory / RESULTS) as file:
            file.write(text.encode() + b"\n")

        if replaced_files:
            os.replace(self.path / RESULTS, staging_directory / _REPLACED_RESULTS)
            self._delete_replaced_files(staging_directory)
        for name in (*written, RESULTS):
            os.replace(staging_directory / name, self.path / name)

    def remove_stale_directories(self) -> list[Path]:
        """Removes the staging directories of other commands that the published result supersedes.

        Returns:
            Those that are kept, because they can be resumed and concern files that this command did not
            align. With `--overwrite`, none is kept.
        """
        kept = []
        for directory in self._list_staging_directories():
            if directory == self.store.directory:
                continue
            description = _read_record(directory / _DESCRIPTION)
            is_resumable = description.get("conjax") == conjax.__version__
            has_other_files = not set(description.get("names", ())) <= set(self.store.names)
            if is_resumable and has_other_files and not self._overwrite:
                kept.append(directory)
            else:
                shutil.rmtree(directory, ignore_errors=True)
        return kept

    def _list_staging_directories(self) -> list[Path]:
        paths = [path for path in self.path.iterdir() if _STAGING_PATTERN.fullmatch(path.name)]
        return sorted(path for path in paths if path.is_dir() and not path.is_symlink())

    def _was_killed_after_publishing(self) -> bool:
        """Returns whether this same command published results.json, but left its staging directory."""
        if not self.store.directory.is_dir():
            return False
        results = _read_record(self.path / RESULTS)
        if "command_digest" in results:
            return results["command_digest"] == self._digest
        # conjax 0.1.0 stored no digest, and its publication emptied the staging directory.
        return not any(self.store.directory.iterdir())

    def _roll_back(self, staging_directory: Path) -> None:
        """Returns a partly published result to its staging directory."""
        written = _read_written_names(staging_directory / RESULTS)
        if not written:
            return
        self._delete_replaced_files(staging_directory)

        moved_names = [name for name in written if not (staging_directory / name).exists()]
        # conjax 0.1.0 kept no replaced.json. It deleted in alphabetical order, so only scores.png can remain.
        is_version_0_1 = not (staging_directory / _DESCRIPTION).exists()
        if is_version_0_1 and self._overwrite and not moved_names:
            (self.path / SCORES_FIGURE).unlink(missing_ok=True)

        for name in moved_names:
            with contextlib.suppress(FileNotFoundError):
                os.replace(self.path / name, staging_directory / name)
        (staging_directory / RESULTS).unlink()

    def _delete_replaced_files(self, staging_directory: Path) -> None:
        for name in _read_written_names(staging_directory / _REPLACED_RESULTS):
            (self.path / name).unlink(missing_ok=True)
        (staging_directory / _REPLACED_RESULTS).unlink(missing_ok=True)

    def _list_replaceable_files(self) -> list[Path]:
        """Returns the files of an earlier result, and raises ValueError unless all may be replaced."""
        existing_files = _list_result_files(self.path)
        known_names = set(_read_written_names(self.path / RESULTS))
        if known_names:
            known_names.add(RESULTS)
        for path in existing_files:
            if path.name not in known_names:
                raise ValueError(f"{path} exists, and is not from conjax align; choose another --out")
        if existing_files and not (self._overwrite or self._resumes_published_result):
            raise ValueError(
                f"{self.path} already holds an alignment; choose another --out, or give --overwrite"
            )
        return existing_files


def check_output_path(path: Path) -> None:
    """Raises ValueError if `path` cannot be written, or holds a training run or a study."""
    existing_ancestor = next(parent for parent in (path, *path.absolute().parents) if parent.exists())
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise ValueError(f"cannot write to {path}: {existing_ancestor} is not a writable directory")
    if (path / MANIFEST_FILE).is_file() and b'"conjax.' in (path / MANIFEST_FILE).read_bytes():
        raise ValueError(f"{path} holds a training run or a study; choose another --out")


@contextlib.contextmanager
def open_output_directory(
    path: Path, names: Sequence[str], digest: str, overwrite: bool
) -> Iterator[OutputDirectory]:
    """Creates, locks and recovers an output directory.

    The body must publish a result or raise, since the staging directory is removed on a normal exit.

    Args:
        path: The value of `--out`.
        names: The names of the recordings.
        digest: 12 hexadecimal digits that identify the recordings and the options.
        overwrite: Whether an earlier result may be replaced.

    Raises:
        ValueError: If another process is using `path`, or it holds files that may not be replaced.
    """
    path.mkdir(parents=True, exist_ok=True)
    output = OutputDirectory(path, names, digest, overwrite)
    with lock_directory(path):
        try:
            output.recover()
            yield output
            for leftover in output.store.directory.iterdir():
                leftover.unlink()
        finally:
            with contextlib.suppress(OSError):
                (path / LOCK_FILE).unlink()
    # The staging directory marks the command as resumable, so its removal is the last operation.
    with contextlib.suppress(OSError):
        output.store.directory.rmdir()


def _is_result_file(path: Path) -> bool:
    return _RESULT_FILE_PATTERN.fullmatch(path.name) is not None


def _list_result_files(directory: Path) -> list[Path]:
    return sorted(filter(_is_result_file, directory.iterdir()))


def _read_record(path: Path) -> dict[str, Any]:
    """Returns the JSON object in a file, or an empty one if the file is missing or holds anything else."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def _read_written_names(path: Path) -> list[str]:
    """Returns the file names that a results.json lists, less any that `conjax align` does not write."""
    written = _read_record(path).get("written")
    if not isinstance(written, list):
        return []
    return [name for name in map(str, written) if _RESULT_FILE_PATTERN.fullmatch(name)]
