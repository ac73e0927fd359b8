"""Refuses an import or an amendment that would leave sorted history under a model that adjusts for time.

The commands do not check this, because the audit runs them again, and must accept logs that hold such history.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

from equipoise.design import Design
from equipoise.models.periods import ImportedParticipant, require_known_periods
from equipoise.trial import events as ev
from equipoise.trial.commands.running import Command, Step
from equipoise.trial.state.trial_state import TrialState


def check_imported_order(state: TrialState, planned: Sequence[ev.TrialFact]) -> None:
    values = {each.participant: each.values for each in planned if isinstance(each, ev.OutcomesRecorded)}
    new = [
        ImportedParticipant(each.randomized_at, each.arm, values.get(each.participant, {}))
        for each in planned
        if isinstance(each, ev.ParticipantRandomized)
    ]
    if new:
        require_known_periods(state.design, [*_imported(state), *new])


def checking_periods(design: Design | None, amend: Command) -> Command:
    """The command `amend`, which now also checks the periods of its new `design` against the imported history."""

    def command(state: TrialState, now: datetime) -> list[Step]:
        steps = list(amend(state, now))
        if design:
            require_known_periods(design, list(_imported(state)), before=state.design)
        return steps

    return command


def _imported(state: TrialState) -> Iterator[ImportedParticipant]:
    for each in state.roster:
        if each.source == "imported":
            yield ImportedParticipant(each.randomized_at, state.design.arms[each.arm], each.values)
