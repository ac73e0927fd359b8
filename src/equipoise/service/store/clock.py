"""The time that events are stamped with."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from equipoise.errors import Unavailable

Clock = Callable[[], datetime]

LARGEST_STEP_SECONDS = 300
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
"""A clock that cannot be set, and that goes on while the machine sleeps."""


class SystemClock:
    """The machine's time in UTC, checked against the time that has really passed in this process.

    If the machine's clock jumps, this one goes on from where it was, and `jump` holds the difference in seconds.
    That lasts until the machine's clock is put back or the process is restarted.
    """

    def __init__(self) -> None:
        self.jump = 0.0
        self.jump_reported = False
        self._offset = time.time() - time.clock_gettime(_ELAPSED)
        self._lock = threading.Lock()

    def __call__(self) -> datetime:
        with self._lock:
            elapsed = time.clock_gettime(_ELAPSED)
            step = time.time() - elapsed - self._offset
            self.jump = step if abs(step) > LARGEST_STEP_SECONDS else 0.0
            if not self.jump:
                self._offset += step
            return datetime.fromtimestamp(elapsed + self._offset, UTC)


def jump_warning(clock: Clock) -> str | None:
    """What to tell the operator if the machine's clock has jumped. A clock that a program supplied is not checked."""
    if not isinstance(clock, SystemClock):
        return None
    clock()
    if not clock.jump:
        return None
    return (
        f"The server's clock has jumped {'ahead' if clock.jump > 0 else 'back'} by {abs(clock.jump) / 3600:,.1f} "
        "hours, so trials store nothing but emergency unblindings. Whoever runs the server must set the clock right "
        "or, if it is right now, restart Equipoise."
    )


def require_steady(clock: Clock) -> None:
    if warning := jump_warning(clock):
        raise Unavailable(warning, code="clock_jumped")
