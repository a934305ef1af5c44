"""`conjax align --out` resumes after a kill at any point, and replaces only what it may."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import conjax
from conjax.alignment.pairwise import PairwiseAlignment
from conjax.cli.align_directory import AlignmentCheckpointStore
from conjax.cli.main import main
from conjax.storage.locks import lock_directory
from tests.test_workers import simulate_limit_cycles

TWO_FILES = ("0.npy", "1.npy")
THREE_FILES = ("0.npy", "1.npy", "2.npy")


def run_align(files, *flags, out="out"):
    return main(["align", *files, "--paired", "--map=affine", "--workers=1", f"--out={out}", *flags])


def read_results(directory):
    return json.loads(Path(directory, "results.json").read_text())


def assert_holds_only(directory, expected_results):
    assert read_results(directory) == expected_results
    assert sorted(os.listdir(directory)) == sorted([*expected_results["written"], "results.json"])


def list_staging_directories():
    return list(Path("out").glob("unfinished-*"))


def interrupt_after(pair_count, monkeypatch):
    """Makes a command stop once it has stored `pair_count` alignments. Returns the list of stored pairs."""
    store_alignment = AlignmentCheckpointStore.__setitem__
    stored_pairs = []

    def store_and_interrupt(store, pair, alignment):
        store_alignment(store, pair, alignment)
        stored_pairs.append(pair)
        if len(stored_pairs) == pair_count:
            raise KeyboardInterrupt

    monkeypatch.setattr(AlignmentCheckpointStore, "__setitem__", store_and_interrupt)
    return stored_pairs


@pytest.fixture
def recordings(tmp_path, monkeypatch):
    """Writes three short recordings, and replaces the figures, which are slow to draw, with empty files."""
    monkeypatch.chdir(tmp_path)
    states = simulate_limit_cycles(1)[0][:300]
    for index in range(3):
        np.save(f"{index}.npy", states @ np.array([[1.0, index], [0.0, 1.0]]))
    for result_class in (conjax.Alignment, PairwiseAlignment):
        monkeypatch.setattr(result_class, "plot", lambda _, path, *labels: Path(path).touch())


def record_kill_states(monkeypatch, run):
    """Calls `run`, and copies the directory "out" before each rename or removal of a file."""
    snapshots = []

    def add_snapshot(operation):
        def copy_and_call(*arguments, **options):
            if Path("out").exists():
                snapshots.append(shutil.copytree("out", Path(f"snapshot-{len(snapshots)}")))
            return operation(*arguments, **options)

        return copy_and_call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, add_snapshot(getattr(os, name)))
        assert run() == 0

    by_listing = {}
    for snapshot in snapshots:
        listing = frozenset(path.relative_to(snapshot) for path in snapshot.rglob("*"))
        by_listing.setdefault(listing, snapshot)
    return list(by_listing.values())


@pytest.mark.parametrize("has_earlier_result", [False, True])
def test_a_kill_at_any_point_can_be_resumed_or_overwritten(has_earlier_result, recordings, monkeypatch):
    flags = []
    if has_earlier_result:
        assert run_align(THREE_FILES) == 0
        flags = ["--overwrite"]
    assert run_align(TWO_FILES[::-1], out="other") == 0

    snapshots = record_kill_states(monkeypatch, lambda: run_align(TWO_FILES, *flags))
    assert len(snapshots) >= 8
    for snapshot in snapshots:
        if (snapshot / "results.json").exists():
            assert all((snapshot / name).exists() for name in read_results(snapshot)["written"])
        overwritten = shutil.copytree(snapshot, f"{snapshot}-overwritten")
        assert run_align(TWO_FILES, *flags, out=snapshot) == 0
        assert_holds_only(snapshot, read_results("out"))
        assert run_align(TWO_FILES[::-1], "--overwrite", out=overwritten) == 0
        assert_holds_only(overwritten, read_results("other"))


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("moved_count", [1, 2, 3])
def test_a_kill_during_the_moves_of_version_0_1_can_be_resumed(moved_count, flags, recordings):
    assert run_align(TWO_FILES) == 0
    expected = read_results("out")
    results = dict(expected)
    staging_directory = Path("out", f"unfinished-{results.pop('command_digest')}")
    Path("out/results.json").write_text(json.dumps(results))
    staging_directory.mkdir()
    for name in ["alignment.npz", "alignment.png", "results.json"][moved_count:]:
        Path("out", name).rename(staging_directory / name)

    assert run_align(TWO_FILES, *flags) == 0
    assert_holds_only("out", expected)


def test_a_kill_during_the_deletions_of_version_0_1_can_be_resumed(recordings):
    assert run_align(TWO_FILES, out="staged") == 0
    expected = read_results("staged")
    shutil.copytree("staged", "out/unfinished-0123456789ab")
    Path("out/scores.png").touch()
    assert run_align(TWO_FILES, "--overwrite") == 0
    assert_holds_only("out", expected)


def test_a_second_command_is_refused_and_changes_nothing(recordings, monkeypatch, capsys):
    interrupt_after(1, monkeypatch)
    assert run_align(THREE_FILES) == 130
    with lock_directory(Path("out")):
        paths = set(Path("out").rglob("*"))
        assert run_align(TWO_FILES, "--overwrite") == 2
        assert set(Path("out").rglob("*")) == paths
    assert "out is in use by another process" in capsys.readouterr().err


def test_a_running_command_holds_the_lock(recordings, monkeypatch):
    pairwise = conjax.pairwise
    exit_codes = []

    def start_second_command(*arguments, **options):
        monkeypatch.setattr(conjax, "pairwise", pairwise)
        exit_codes.append(run_align(TWO_FILES))
        return pairwise(*arguments, **options)

    monkeypatch.setattr(conjax, "pairwise", start_second_command)
    assert run_align(TWO_FILES) == 0
    assert exit_codes == [2]


def test_a_finished_result_is_not_replaced_by_an_older_interrupted_command(recordings, monkeypatch):
    interrupt_after(1, monkeypatch)
    assert run_align(THREE_FILES) == 130
    assert run_align(TWO_FILES) == 0
    results = read_results("out")
    assert run_align(THREE_FILES) == 2
    assert run_align(TWO_FILES) == 2
    assert read_results("out") == results


@pytest.mark.parametrize(
    ("files", "flags", "is_kept"),
    [(THREE_FILES, ["--seed=1"], False), (TWO_FILES, ["--overwrite"], False), (TWO_FILES, [], True)],
)
def test_only_superseded_staging_directories_are_removed(
    files, flags, is_kept, recordings, monkeypatch, capsys
):
    interrupt_after(1, monkeypatch)
    assert run_align(THREE_FILES) == 130
    (staging_directory,) = list_staging_directories()
    Path("out/unfinished-notes").mkdir()

    assert run_align(files, *flags) == 0
    assert staging_directory.exists() == is_kept
    assert (f"Kept {staging_directory}" in capsys.readouterr().err) == is_kept
    assert Path("out/unfinished-notes").exists()


def test_a_single_pair_is_not_computed_again(recordings, monkeypatch):
    stored_pairs = interrupt_after(1, monkeypatch)
    assert run_align(TWO_FILES) == 130
    assert run_align(TWO_FILES) == 0
    assert stored_pairs == [(0, 1)]


def test_a_changed_file_is_not_resumed(recordings, monkeypatch, capsys):
    stored_pairs = interrupt_after(2, monkeypatch)
    assert run_align(THREE_FILES) == 130
    np.save("2.npy", np.load("2.npy") + 1e-9)
    assert run_align(THREE_FILES) == 0
    assert len(stored_pairs) == 2 + 3
    assert "Resuming" not in capsys.readouterr().err


def test_many_files_resume_and_get_one_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for index, states in enumerate(simulate_limit_cycles(11)):
        np.save(f"{index}.npy", states)
    files = [f"{index}.npy" for index in range(11)]
    labels = ",".join("ab"[index % 2] for index in range(11))
    arguments = ["align", *files, "--map=affine", "--workers=1", f"--labels={labels}", "--out=out"]

    stored_pairs = interrupt_after(20, monkeypatch)
    assert main(arguments) == 130
    assert main(arguments) == 0
    assert "Resuming, with 20 pairs done" in capsys.readouterr().err
    assert len(stored_pairs) == 55

    results = read_results("out")
    assert set(os.listdir("out")) == {*results["written"], "results.json"}
    assert len(results["written"]) == 56
    assert conjax.load_alignment("out/alignment-0-2.npz").score < 0.05
    oscillator_indices = np.array(results["order"]) % 2
    assert np.abs(np.diff(oscillator_indices)).sum() == 1
    np.testing.assert_allclose(squareform(pdist(results["embedding"])), results["scores"], atol=0.15)
