"""Writes that need a model to be fitted first. The fit takes seconds, so it is done while no lock is held."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from equipoise.trial.commands.running import Command, Step
from equipoise.trial.state.trial_state import TrialState

Work = Callable[[], None]
Written = TypeVar("Written")

MOST_FITS = 4


class Stage(NamedTuple):
    """One step of a write. `find_work` returns any slow work that `command` would otherwise do under the lock."""

    find_work: Callable[[TrialState, datetime], Work | None]
    command: Command


def write_in_stages(write: Callable[[Command], Written], *stages: Stage) -> Written:
    """Run the stages in one write. If one needs slow work, end the write there, do the work, and start again.

    So every stage but the last must do nothing when it is repeated. If other writes keep outdating the work,
    it is done under the lock in the end.
    """
    for _ in range(MOST_FITS):
        postponed: list[Work] = []
        written = write(partial(_until_slow_work, stages, postponed))
        if not postponed:
            return written
        postponed[0]()
    return write(lambda state, now: [stage.command for stage in stages])


def _until_slow_work(
    stages: Sequence[Stage], postponed: list[Work], state: TrialState, now: datetime
) -> Iterator[Step]:
    if work := stages[0].find_work(state, now):
        postponed.append(work)
        return
    yield stages[0].command
    if stages[1:]:
        yield partial(_until_slow_work, stages[1:], postponed)
