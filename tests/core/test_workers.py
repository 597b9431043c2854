import threading

import pytest
from threadpoolctl import threadpool_info

from npembed import InputError
from npembed.core.workers import get_worker_count, map_tasks, run_concurrently


@pytest.fixture(autouse=True)
def three_workers(monkeypatch):
    monkeypatch.setenv("NPEMBED_WORKERS", "3")


def test_map_tasks_runs_concurrently_and_keeps_order():
    barrier = threading.Barrier(3, timeout=30)

    def run_task(task):
        barrier.wait()
        return task, get_worker_count()

    assert list(map_tasks(run_task, range(30))) == [(task, 1) for task in range(30)]


def test_map_tasks_error_cancels_later_tasks_and_restores_blas_threads():
    before = threadpool_info()
    started = []
    with pytest.raises(ZeroDivisionError):
        list(map_tasks(lambda task: started.append(task) or 1 / task, range(1000)))
    assert len(started) < 10 and threadpool_info() == before


def test_run_concurrently_overlaps_both_functions():
    barrier = threading.Barrier(2, timeout=30)
    assert sorted(run_concurrently(barrier.wait, barrier.wait)) == [0, 1]


@pytest.mark.parametrize("value", ["0", "two", "-1"])
def test_get_worker_count_invalid_variable_raises_input_error(value, monkeypatch):
    monkeypatch.setenv("NPEMBED_WORKERS", value)
    with pytest.raises(InputError, match="NPEMBED_WORKERS"):
        get_worker_count()
