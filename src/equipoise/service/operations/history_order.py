"""Refuses an import or an amendment that would leave sorted history under a model that adjusts for time.

The commands do not check this, because the audit runs them again, and must accept logs that hold such history.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from equipoise.design import Design, Value
from equipoise.models.periods import ImportedParticipant, require_known_periods, require_unsorted_outcomes
from equipoise.trial import events as ev
from equipoise.trial.commands.running import Command, Step
from equipoise.trial.state.roster import LONG_AGO
from equipoise.trial.state.trial_state import TrialState


def check_imported_order(state: TrialState, planned: Sequence[ev.TrialFact]) -> None:
    """Check the events that an import would store. They may be history, or outcomes for history that came earlier."""
    if not any(target.adjusts_for_time for target in state.design.targets.values()):
        return
    values: dict[str, dict[str, Value | None]] = defaultdict(dict)
    for each in planned:
        if isinstance(each, ev.OutcomesRecorded):
            values[each.participant] |= each.values
    new = [
        ImportedParticipant(each.randomized_at or LONG_AGO, each.arm, values.pop(each.participant, {}))
        for each in planned
        if isinstance(each, ev.ParticipantRandomized)
    ]
    completes_history = any(state.roster[participant].source == "imported" for participant in values)
    earlier = _imported(state, values) if new or completes_history else []
    if completes_history:
        require_unsorted_outcomes(state.design, _imported(state, {}), earlier)
    if new:
        require_known_periods(state.design, new)  # by itself too, since sound earlier files would hide its order
    if new and earlier:
        require_known_periods(state.design, [*earlier, *new])


def checking_periods(design: Design | None, amend: Command) -> Command:
    """The command `amend`, which now also checks the periods of its new `design` against the imported history."""

    def command(state: TrialState, now: datetime) -> list[Step]:
        steps = list(amend(state, now))
        if design:
            require_known_periods(design, _imported(state, {}), before=state.design)
        return steps

    return command


def _imported(state: TrialState, values: Mapping[str, Mapping[str, Value | None]]) -> list[ImportedParticipant]:
    """The imported participants in the order of the log, with any new `values` that are given by their ids."""
    return [
        ImportedParticipant(each.since, state.design.arms[each.arm], {**each.values, **values.get(each.id, {})})
        for each in state.roster
        if each.source == "imported"
    ]
