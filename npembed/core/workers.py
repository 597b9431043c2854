"""Run independent tasks on every core, in threads: NumPy, SciPy and compiled JAX calls release the GIL."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from npembed.core.errors import InputError
from npembed.core.numpy_backend import retain_freed_memory

_IS_WORKER = ContextVar("is_worker", default=False)


def get_worker_count() -> int:
    """Return the number of threads to use: NPEMBED_WORKERS, or else the number of cores. Within a task it is 1."""
    if _IS_WORKER.get():
        return 1
    if not (value := os.environ.get("NPEMBED_WORKERS")):
        return getattr(os, "process_cpu_count", os.cpu_count)() or 1  # Python 3.12 lacks the first
    if not value.isdecimal() or int(value) < 1:
        raise InputError(f"The environment variable NPEMBED_WORKERS must be a positive integer, not {value!r}.")
    return int(value)


def map_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], max_worker_count: int | None = None
) -> Iterator[Result]:
    """Yield `function(task)` for each of `tasks`, in order. Only a few results wait in memory at a time.

    Each task's matrix products use one thread, so that neither their rounding nor the load depends on the workers.
    """
    retain_freed_memory()
    worker_count = min(get_worker_count(), len(tasks), max_worker_count or len(tasks))
    if worker_count <= 1:
        yield from (copy_context().run(_run_as_task, function, task) for task in tasks)
        return
    executor = ThreadPoolExecutor(worker_count, "npembed")
    pending: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            pending.append(executor.submit(copy_context().run, _run_as_task, function, task))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def run_concurrently[First, Second](
    foreground: Callable[[], First], background: Callable[[], Second]
) -> tuple[First, Second]:
    """Return the results of two functions, of which the second runs as a task, in one other thread."""
    with _BLAS_LIMIT.hold():
        if get_worker_count() == 1:
            return foreground(), background()
        with ThreadPoolExecutor(1, "npembed") as executor:
            future = executor.submit(copy_context().run, _run_as_task, background)
            return foreground(), future.result()


def _run_as_task[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    _IS_WORKER.set(True)
    with _BLAS_LIMIT.hold():
        return function(*arguments)


class _BlasLimit:
    """Limits BLAS to one thread while any task runs. The limit is global, so its holders are counted."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder_count = 0
        self._limiter: Any = None

    @contextmanager
    def hold(self) -> Iterator[None]:
        with self._lock:
            if not self._holder_count:
                self._limiter = _get_blas_controller().limit(limits=1)
            self._holder_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._holder_count -= 1
                if not self._holder_count:
                    self._limiter.restore_original_limits()


@functools.cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_BLAS_LIMIT = _BlasLimit()
