"""Progress bars on standard error, deferred log records, and deferred handling of stop signals."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
LOGGER = logging.getLogger("npembed")

# Worker threads get these from a copy of their caller's context.
_INTERRUPT: ContextVar[threading.Event | None] = ContextVar("interrupt", default=None)
_REPORT_FRACTION: ContextVar[Callable[[float], None] | None] = ContextVar("report_fraction", default=None)
_LOG_RECORDS: ContextVar[list[logging.LogRecord] | None] = ContextVar("log_records", default=None)
_UNITS_PER_RUN = 1000


@contextmanager
def _set_variable[Value](variable: ContextVar[Value | None], value: Value) -> Iterator[Value]:
    token = variable.set(value)
    try:
        yield value
    finally:
        variable.reset(token)


@contextmanager
def show_progress_bar(total: int, show: bool | None) -> Iterator[Callable[[int, str], None]]:
    """Yield `report(completed, text)` for a task of `total` units. If `show` is None, only a terminal shows the bar.

    If standard error is not a terminal, `show=True` prints a line whenever `text` changes.
    """
    if report_fraction := _REPORT_FRACTION.get():  # within `show_combined_progress`
        yield lambda completed, text: report_fraction(completed / max(total, 1))
        return
    if show is not False and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

        columns = BarColumn(30), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("starting", total=total)
            yield lambda completed, text: bar.update(task, completed=completed, description=text)
        return
    last_text = ""

    def report(completed: int, text: str) -> None:
        nonlocal last_text
        if show and text != last_text:
            print(last_text := text, file=sys.stderr)

    yield report


@contextmanager
def show_combined_progress(
    run_count: int, show: bool | None
) -> Iterator[Callable[[int], AbstractContextManager[None]]]:
    """Show one bar for `run_count` runs. Yield `track_run(index)`, within which a run's bars report to that one."""
    fractions: dict[int, float] = {}
    finished_count = 0
    lock = threading.Lock()

    @contextmanager
    def track_run(index: int) -> Iterator[None]:
        def report_fraction(fraction: float, is_finished: bool = False) -> None:
            nonlocal finished_count
            with lock:
                fractions[index] = fraction
                finished_count += is_finished
                report(int(_UNITS_PER_RUN * sum(fractions.values())), f"{finished_count} of {run_count} runs finished")

        with _set_variable(_REPORT_FRACTION, report_fraction):
            yield
        report_fraction(1, is_finished=True)

    with show_progress_bar(_UNITS_PER_RUN * run_count, show) as report:
        yield track_run


def capture_log_records() -> AbstractContextManager[list[logging.LogRecord]]:
    """Return a context manager that collects this thread's records in a list, for a later `LOGGER.handle`."""
    LOGGER.addFilter(_filter_log_record)  # does nothing the second time
    return _set_variable(_LOG_RECORDS, [])


def _filter_log_record(record: logging.LogRecord) -> bool:
    if (log_records := _LOG_RECORDS.get()) is not None:
        log_records.append(record)
    return log_records is None


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Yield an event that SIGINT, SIGTERM and SIGHUP set, so that they do not interrupt an update in progress.

    A second SIGINT raises `KeyboardInterrupt`. Nested calls share one event, also in worker threads, and custom signal
    handlers are kept.
    """
    if outer_event := _INTERRUPT.get():
        yield outer_event
        return
    is_main_thread = threading.current_thread() is threading.main_thread()
    default_handlers = {
        signal_number: handler
        for signal_number in STOP_SIGNALS
        if is_main_thread
        and (handler := signal.getsignal(signal_number)) in (signal.SIG_DFL, signal.default_int_handler)
    }
    deferring_handler = _DeferringHandler()
    for signal_number in default_handlers:
        signal.signal(signal_number, deferring_handler)
    try:
        with _set_variable(_INTERRUPT, deferring_handler):
            yield deferring_handler
    finally:
        for signal_number, handler in default_handlers.items():
            signal.signal(signal_number, handler)


class _DeferringHandler(threading.Event):
    """A signal handler that sets itself as an event."""

    def __init__(self) -> None:
        super().__init__()
        self._terminal_descriptors = [descriptor for descriptor in (1, 2) if os.isatty(descriptor)]

    def __call__(self, signal_number: int, frame: object) -> None:
        if self.is_set() and signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.set()
        if signal_number not in (signal.SIGINT, signal.SIGTERM):  # after SIGHUP, writes to the terminal fail
            for descriptor in self._terminal_descriptors:
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
