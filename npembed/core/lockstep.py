"""Run tasks in lockstep, so that their equal compiled calls become one vectorized call.

Each task is ordinary sequential code in a thread. Its compiled calls block until every other task has reached one too,
or has finished. So a task keeps its own control flow, such as early stopping, and needs no batched version.
"""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, NamedTuple

from npembed.core.arrays import Tree
from npembed.core.backend import Backend, CompiledCall

# In a task of `map_in_lockstep`: submits a call, and returns its result.
SUBMIT_CALL: ContextVar[Callable[[Backend, CompiledCall], Tree] | None] = ContextVar("submit_call", default=None)

# With at most this fraction of the batch in use, calls run one by one. Any smaller batch would need a compilation.
_MAX_UNBATCHED_FRACTION = 0.25


class _Request(NamedTuple):
    task_index: int
    backend: Backend
    call: CompiledCall
    signature: Hashable


def map_in_lockstep[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], batch_size: int, step_function: Callable[..., Any]
) -> list[Result]:
    """Return `function(task)` for each of `tasks`, with their compiled calls vectorized and padded to `batch_size`.

    Calls of `step_function` have the lowest priority, so a task that makes more calls between steps stays in the batch.
    """
    requests: SimpleQueue[_Request | None] = SimpleQueue()  # None marks a finished task
    replies: list[SimpleQueue[Any]] = [SimpleQueue() for _ in tasks]

    def run_task(task_index: int) -> Result:
        def submit_call(backend: Backend, call: CompiledCall) -> Tree:
            requests.put(_Request(task_index, backend, call, backend.get_call_signature(call)))
            if isinstance(reply := replies[task_index].get(), BaseException):
                raise reply
            return reply

        SUBMIT_CALL.set(submit_call)
        try:
            return function(tasks[task_index])
        finally:
            requests.put(None)

    with ThreadPoolExecutor(len(tasks), "npembed") as executor:
        try:
            futures = [executor.submit(copy_context().run, run_task, index) for index in range(len(tasks))]
            _serve_requests(requests, replies, batch_size, step_function)
        except BaseException as error:
            for reply_queue in replies:  # otherwise a task would wait forever at its next call
                reply_queue.put(error)
            raise
    return [future.result() for future in futures]


def _serve_requests(
    requests: SimpleQueue[_Request | None],
    replies: list[SimpleQueue[Any]],
    batch_size: int,
    step_function: Callable[..., Any],
) -> None:
    """Run calls in batches until every task has finished."""
    pending: dict[Hashable, list[_Request]] = {}
    priorities: dict[Hashable, tuple[bool, int]] = {}  # lowest first, so a refit waits for every holdout run

    def receive_request() -> None:
        if request := requests.get():
            pending.setdefault(request.signature, []).append(request)
            priorities.setdefault(request.signature, (request.call.function is step_function, len(priorities)))

    for _ in replies:
        receive_request()
    while pending:
        batch = sorted(pending.pop(min(pending, key=priorities.__getitem__)), key=lambda request: request.task_index)
        for request, result in zip(batch, _run_batch(batch, batch_size), strict=True):
            replies[request.task_index].put(result)
            receive_request()  # one task at a time: they share lazily built state, and would contend for the GIL


def _run_batch(batch: list[_Request], batch_size: int) -> list[Tree]:
    backend = batch[0].backend
    calls = [request.call for request in batch]
    with backend.make_context():
        if len(calls) <= max(1, _MAX_UNBATCHED_FRACTION * batch_size):
            return [
                backend.compile(call.function, static=call.static, donate=call.donate)(*call.arguments)
                for call in calls
            ]
        return backend.run_vectorized(calls + calls[:1] * (batch_size - len(calls)))[: len(calls)]
