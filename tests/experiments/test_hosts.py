import loky
import pytest

from conjax.experiments import hosts


@pytest.mark.parametrize(
    ("core_count", "batch_size", "expected"),
    [(8, 32, 2), (2, 256, 2), (6, 128, 4), (8, 15, 1), (4, 67, 1), (1, 64, 1)],
)
def test_the_cpu_device_count_divides_the_batch(core_count, batch_size, expected, monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: core_count)
    assert hosts.choose_cpu_device_count(batch_size) == expected


def test_a_failure_of_the_primary_process_aborts_the_others(monkeypatch):
    monkeypatch.setattr(hosts, "is_primary_process", lambda: False)
    monkeypatch.setattr(hosts, "reduce_any_over_processes", lambda flag: True)
    with pytest.raises(ValueError, match="process 0 failed"):
        hosts.run_on_primary_process(lambda: pytest.fail("only the primary process calls the action"))
