"""Results do not depend on where they are computed, and a lost worker or parent is handled."""

import functools
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor

import loky
import numpy as np
import pytest
from scipy.integrate import odeint

import conjax
from conjax.cli.main import main
from conjax.storage.locks import is_locked
from conjax.workers import WorkerLostError, create_process_pool, iterate_completed_results
from tests.conftest import ROOT

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def simulate_limit_cycles(count):
    """Returns linear images of two Van der Pol oscillators with different periods, in alternation."""
    generator = np.random.default_rng(0)

    def compute_velocity(state, _, speed):
        return [speed * state[1], speed * ((1 - state[0] ** 2) * state[1] - state[0])]

    recordings = []
    for index in range(count):
        start = generator.normal(size=2)
        states = odeint(compute_velocity, start, np.arange(900) * 0.1, args=(1 + index % 2,))[300:]
        recordings.append(states @ (np.eye(2) + 0.3 * generator.normal(size=(2, 2))))
    return recordings


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.01)


def serialize_result(result):
    return json.dumps(result.to_dict())


@pytest.mark.experiment
def test_pairwise_is_the_same_in_processes_and_threads():
    systems = simulate_limit_cycles(6)
    serial = conjax.pairwise(systems, workers=1, progress=False)
    has_same_period = np.add.outer(range(6), range(6)) % 2 == 0
    np.testing.assert_array_equal(serial.verdicts == "conjugate", has_same_period)

    in_processes = conjax.pairwise(systems, workers=2, progress=False)
    assert serialize_result(in_processes) == serialize_result(serial)
    with ThreadPoolExecutor(2) as executor:
        in_threads = conjax.pairwise(systems, executor=executor, progress=False)
    assert serialize_result(in_threads) == serialize_result(serial)


def test_a_script_needs_no_main_guard_even_after_jax_has_started(tmp_path):
    np.save(tmp_path / "x.npy", simulate_limit_cycles(3))
    (tmp_path / "script.py").write_text(
        "import jax, numpy, conjax\n"
        "print(jax.numpy.ones(2).sum())\n"
        "print(conjax.pairwise(list(numpy.load('x.npy')), workers=2).verdicts[0, 2])"
    )
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    process = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True
    )
    assert process.stdout.split() == [b"2.0", b"conjugate"], process.stderr


@pytest.mark.parametrize("option", [{"workers": -1}, {"executor": "tcp://127.0.0.1:1"}])
def test_an_invalid_worker_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        conjax.pairwise(simulate_limit_cycles(2), **option)


def test_a_busy_worker_exits_when_its_parent_is_killed(tmp_path):
    script = (
        "import pathlib, sys, time\n"
        "from conjax.storage.locks import lock_directory\n"
        "from conjax.workers import create_process_pool\n"
        "def hold_lock(directory):\n"
        "    with lock_directory(directory):\n"
        "        (directory / 'started').touch()\n"
        "        time.sleep(60)\n"
        "with create_process_pool(2) as pool:\n"
        "    pool.submit(hold_lock, pathlib.Path(sys.argv[1])).result()\n"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], cwd=ROOT, stderr=subprocess.DEVNULL
    ) as parent:
        wait_until((tmp_path / "started").exists)
        assert is_locked(tmp_path)
        parent.kill()
    wait_until(lambda: not is_locked(tmp_path), timeout=20)


def test_a_dead_worker_gives_one_line_and_keeps_the_finished_pairs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for index, states in enumerate(simulate_limit_cycles(3)):
        np.save(f"{index}.npy", states)
    submit = loky.ProcessPoolExecutor.submit

    def kill_worker_after_first_pair(pool, *arguments):
        if any(tmp_path.glob("out/unfinished-*/alignment-*.npz")):
            return submit(pool, signal.raise_signal, signal.SIGKILL)
        return submit(pool, *arguments)

    monkeypatch.setattr(loky.ProcessPoolExecutor, "submit", kill_worker_after_first_pair)
    arguments = ["align", "0.npy", "1.npy", "2.npy", "--map=affine", "--out=out"]
    assert main([*arguments, "--workers=2"]) == 3
    (message,) = capsys.readouterr().err.splitlines()
    assert "a worker process ended unexpectedly" in message
    assert "repeat the command to resume" in message
    assert main([*arguments, "--workers=1"]) == 0
    assert "Resuming, with 1 pairs done" in capsys.readouterr().err


def test_completed_results_are_delivered_before_a_failure():
    class BreakingExecutor(Executor):
        def submit(self, function, *arguments):
            future = Future()
            result = function(*arguments)
            if result == 0:
                future.set_exception(BrokenExecutor())
            else:
                future.set_result(result)
            return future

    calls = [functools.partial(int, index) for index in range(40)]
    results = []
    with pytest.raises(WorkerLostError):
        for result in iterate_completed_results(calls, BreakingExecutor(), worker_count=20):
            results.append(result)
    assert sorted(results) == list(range(1, 40))


@pytest.mark.parametrize(
    ("user_settings", "expected"),
    [({}, "false"), ({PREALLOCATE: "true"}, "true"), ({"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.2"}, None)],
)
def test_workers_do_not_preallocate_gpu_memory_unless_configured(user_settings, expected, monkeypatch):
    monkeypatch.delenv(PREALLOCATE, raising=False)
    for name, value in user_settings.items():
        monkeypatch.setenv(name, value)
    with create_process_pool(2) as pool:
        assert pool.submit(os.getenv, PREALLOCATE).result() == expected


def test_a_users_executor_changes_the_environment_only_in_other_processes(monkeypatch):
    monkeypatch.delenv(PREALLOCATE, raising=False)
    calls = [functools.partial(os.getenv, PREALLOCATE)]
    with loky.ProcessPoolExecutor(1) as processes, ThreadPoolExecutor(1) as threads:
        assert list(iterate_completed_results(calls, processes, 1)) == ["false"]
        assert list(iterate_completed_results(calls, threads, 1)) == [None]
