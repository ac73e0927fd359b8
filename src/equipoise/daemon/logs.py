"""The process's log: one JSON object a line. Blinded people read it, so no exception's text enters it."""

import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from traceback import walk_tb
from types import SimpleNamespace

import msgspec
import structlog
from structlog.typing import EventDict

WAITING_LINES = 50_000
FLUSH_SECONDS = 0.1


@contextmanager
def logging_to(write: Callable[[bytes], object]) -> Iterator[None]:
    """Send structlog's lines, and the libraries' warnings, to `write`."""
    sink = SimpleNamespace(**dict.fromkeys(("info", "warning", "error", "exception", "critical"), write))
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso", key="at"),
            _without_exception_text,
            lambda _, __, line: msgspec.json.encode(line, enc_hook=lambda value: type(value).__name__) + b"\n",
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda *_: sink,
    )
    handler = _LibraryHandler(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        structlog.reset_defaults()


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Log through a thread. If nothing reads standard error, the oldest lines are lost and requests go on."""
    lines: deque[bytes] = deque(maxlen=WAITING_LINES)
    stopping = threading.Event()

    def flush() -> None:
        while lines or not stopping.is_set():
            stopping.wait(FLUSH_SECONDS)
            waiting = b"".join(lines.popleft() for _ in range(len(lines)))
            with suppress(OSError):
                while waiting:
                    waiting = waiting[os.write(2, waiting) :]

    thread = threading.Thread(target=flush, name="log", daemon=True)
    thread.start()
    try:
        with logging_to(lines.append):
            yield
    finally:
        stopping.set()
        thread.join(2)


def _without_exception_text(_: object, __: str, line: EventDict) -> EventDict:
    """Log an exception by its type and its place in the code, since its text could name an arm."""
    given = line.pop("exc_info", None)
    error = sys.exception() if given is True else given[1] if isinstance(given, tuple) else given
    if isinstance(error, BaseException):
        line["error"] = type(error).__name__
        line["trace"] = [f"{Path(frame.f_code.co_filename).name}:{at}" for frame, at in walk_tb(error.__traceback__)]
    return line


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Log only the first line of the message's template. The values that would fill it could name an arm."""
        event = record.msg.partition("\n")[0] if isinstance(record.msg, str) else type(record.msg).__name__
        level = logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING
        structlog.get_logger().log(level, event, logger=record.name, exc_info=record.exc_info)
