"""What a command is, and how one is run.

A command reads a state and gives the steps to take. It never changes the state, which holds still until the
command has given its last step. A step is an event to append, or another command, which is run once the events
before it have been applied. A command that refuses appends nothing, but the steps before that command stand.
"""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TypeAlias

from equipoise.trial import events as ev
from equipoise.trial.commands.clock import require_clock
from equipoise.trial.state.trial_state import TrialState

Step: TypeAlias = "ev.TrialFact | Command"
Command: TypeAlias = Callable[[TrialState, datetime], Iterable[Step]]


def run(command: Command, state: TrialState, now: datetime, append: Callable[[ev.TrialFact], None]) -> None:
    """`append` must apply the event to `state`, and store it."""
    for step in list(command(state, now)):
        if callable(step):
            run(step, state, now, append)
        else:
            require_clock(state, now, step)
            append(step)
