import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from conjax.experiments import leases
from conjax.experiments.leases import Lease, hold_lease


class SlowTask:
    """Waits for its stop event, and then takes a while to save."""

    def __init__(self):
        self.started = threading.Event()
        self.has_saved = False

    def __call__(self, stop):
        self.started.set()
        if stop.wait(60):
            time.sleep(0.1)
            self.has_saved = True
        return False


@pytest.fixture
def executor(monkeypatch):
    monkeypatch.setattr(leases, "_POLL_SECONDS", 0.01)
    with ThreadPoolExecutor(1) as executor:
        yield executor


def create_abandoned_lease(study_directory):
    """Returns a lease as a killed process leaves it: neither revoked nor renewed."""
    lease = Lease(study_directory / ".lease-abandoned")
    lease.directory.mkdir()
    (lease.directory / "heartbeat").touch()
    return lease


def test_a_failure_of_the_holder_waits_for_its_tasks(executor, tmp_path):
    task = SlowTask()
    with pytest.raises(ZeroDivisionError), hold_lease(tmp_path) as lease:
        executor.submit(lease.run_task, 0, task)
        task.started.wait()
        raise ZeroDivisionError
    assert task.has_saved
    assert not list(tmp_path.iterdir())


def test_a_queued_task_does_not_start_after_revocation(tmp_path):
    task = SlowTask()
    with hold_lease(tmp_path) as lease:
        lease.revoke()
        assert not lease.run_task(0, task)
    assert not lease.run_task(1, task)
    assert not task.started.is_set()


def test_a_task_stops_when_the_holder_is_killed(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_EXPIRY_POLL_COUNT", 5)
    task = SlowTask()
    executor.submit(create_abandoned_lease(tmp_path).run_task, 0, task).result()
    assert task.has_saved


def test_a_renewed_lease_does_not_expire(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_EXPIRY_POLL_COUNT", 50)
    with hold_lease(tmp_path) as lease:
        assert lease.run_task(0, lambda stop: not stop.wait(1.5))


def test_the_next_command_waits_for_the_tasks_of_a_killed_one(executor, tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_EXPIRY_POLL_COUNT", 10**6)
    task = SlowTask()
    executor.submit(create_abandoned_lease(tmp_path).run_task, 0, task)
    task.started.wait()
    with hold_lease(tmp_path):
        assert task.has_saved


def test_a_failed_task_is_visible_to_the_holder(tmp_path):
    with hold_lease(tmp_path) as lease:
        assert lease.run_task(0, lambda stop: True)
        assert not lease.has_failed_task()
        with pytest.raises(ZeroDivisionError):
            lease.run_task(1, lambda stop: 1 / 0)
        assert lease.has_failed_task()
