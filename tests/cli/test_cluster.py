"""Commands on a Dask cluster, which these tests start on the loopback interface."""

import json
import os
import signal
import subprocess
import threading

import pytest

import conjax
from conjax.cli.cluster import connect_to_cluster
from conjax.storage.locks import is_locked
from conjax.storage.metrics_log import read_metrics_rows
from conjax.workers import WorkerLostError, iterate_completed_results
from tests.conftest import ROOT, build_command_line, run_command
from tests.test_workers import PREALLOCATE, serialize_result, simulate_limit_cycles, wait_until

distributed = pytest.importorskip("distributed")
CLUSTER_OPTIONS = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
}


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(n_workers=2, **CLUSTER_OPTIONS) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def config_flag(tmp_path):
    (tmp_path / "config.py").write_text(
        "import conjax\n"
        "def get_config():\n"
        "    config = conjax.study_config([conjax.Comparison('c', [conjax.Arm('a')], 4, ['pairing'])])\n"
        "    config.run = conjax.load_config('smoke')\n"
        "    config.run.train.independent = config.run.report.figures = False\n"
        "    return config\n"
    )
    return f"--config={tmp_path / 'config.py'}"


def kill_worker_when(client, condition):
    """Kills one worker in the background. Returns an event that is set once it has been killed."""
    client.wait_for_workers(2)
    process_id = next(iter(client.run(os.getpid).values()))
    killed = threading.Event()

    def wait_and_kill():
        wait_until(condition)
        os.kill(process_id, signal.SIGKILL)
        killed.set()

    threading.Thread(target=wait_and_kill, daemon=True).start()
    return killed


@pytest.mark.experiment
def test_a_study_is_the_same_on_a_cluster_that_loses_a_worker(client, config_flag, tmp_path):
    def run_study(name, flag):
        process = run_command("study", config_flag, f"--workdir={tmp_path / name}", flag)
        assert process.returncode == 0, process.stderr
        table = json.loads((tmp_path / name / "results.json").read_text())["comparisons"][0]
        return table["arms"][0]["metrics"]["pairing"]["values"]

    local_values = run_study("local", "--workers=2")
    assert len(set(local_values)) == 4
    killed = kill_worker_when(client, lambda: len(list(tmp_path.glob("remote/runs/*/config.json"))) > 1)
    assert run_study("remote", f"--scheduler={client.scheduler.address}") == local_values
    assert killed.is_set()


@pytest.mark.experiment
def test_an_interrupt_returns_only_after_the_workers_have_saved(client, config_flag, tmp_path):
    client.wait_for_workers(2)
    worker_ids = client.run(os.getpid)
    command = build_command_line(
        "study",
        config_flag,
        "--config.run.train.steps=10000000",
        "--config.run.train.checkpoint_seconds=1e6",
        f"--workdir={tmp_path / 'study'}",
        f"--scheduler={client.scheduler.address}",
    )
    process = subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("study/runs/*/metrics.jsonl")))
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=300)
    finally:
        process.kill()

    assert process.returncode == 130
    assert errors.endswith("conjax: stopped and saved; repeat the command to resume\n")
    for run_directory in tmp_path.glob("study/runs/*"):
        assert not is_locked(run_directory)
        for row in read_metrics_rows(run_directory)[-1:]:
            assert os.listdir(run_directory / "checkpoints") == [str(row["step"])]
    assert client.run(os.getpid) == worker_ids


@pytest.mark.experiment
def test_pairwise_is_the_same_on_a_cluster_that_loses_a_worker(client):
    systems = simulate_limit_cycles(6)
    serial = conjax.pairwise(systems, workers=1, progress=False)
    store = {}
    killed = kill_worker_when(client, lambda: len(store) > 3)
    remote = conjax.pairwise(systems, executor=client.get_executor(), store=store, progress=False)
    assert killed.is_set()
    assert serialize_result(remote) == serialize_result(serial)


def test_a_scheduler_without_workers_is_reported_and_awaited(capsys, monkeypatch):
    monkeypatch.delenv(PREALLOCATE, raising=False)
    with (
        distributed.LocalCluster(n_workers=0, **CLUSTER_OPTIONS) as cluster,
        connect_to_cluster(cluster.scheduler_address) as executor,
    ):
        future = executor.submit(os.getenv, PREALLOCATE)
        wait_until(lambda: "has no workers; waiting" in capsys.readouterr().err, timeout=30)
        cluster.scale(1)
        assert future.result(timeout=120) == "false"


def test_a_task_that_kills_every_worker_is_a_lost_worker_error():
    options = {"n_workers": 1, "scheduler_kwargs": {"allowed_failures": 0}, **CLUSTER_OPTIONS}
    with (
        distributed.LocalCluster(**options) as cluster,
        pytest.raises(WorkerLostError, match="was terminated"),
        connect_to_cluster(cluster.scheduler_address) as executor,
    ):
        list(iterate_completed_results([lambda: os._exit(1)], executor, 1))
