"""What blinded staff can read of a trial and its participants."""

from typing import Literal

from equipoise.service import blinded
from equipoise.service.blinded import OutcomeState, Overview, ParticipantPage, ParticipantRecord
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.trial.commands.guards import known_site
from equipoise.trial.text import folded


def overview(trial: TrialContext) -> Overview:
    own = trial.at_own_sites(Action.SEE_TRIAL)
    with trial.log.current() as state:
        sites = sorted(filter(own, state.sites.values()))
        return blinded.overview(state, sites, randomizes=trial.may(Action.RANDOMIZE))


def progress(trial: TrialContext) -> blinded.Progress:
    trial.require(Action.OVERSEE)
    with trial.log.current() as state:
        return blinded.progress(state, trial.log.clock())


def participant(trial: TrialContext, participant: str) -> ParticipantRecord:
    trial.require(Action.SEE_PARTICIPANTS)
    with trial.log.current() as state:
        found = trial.participant(state, Action.SEE_PARTICIPANTS, participant)
        clock = blinded.OutcomeClock(state.design, trial.log.clock())
        return blinded.record_of(state.design, found, clock, treats=trial.may(Action.RANDOMIZE, found.site))


def participants(
    trial: TrialContext,
    site: str | None = None,
    search: str = "",
    outstanding: Literal["due", "overdue"] | None = None,
    offset: int = 0,
    limit: int = 50,
) -> ParticipantPage:
    """The latest first; or, of those with outcomes `outstanding`, the earliest. Due includes overdue."""
    trial.require(Action.SEE_PARTICIPANTS, site or None)
    own, search = trial.at_own_sites(Action.SEE_PARTICIPANTS), folded(search)
    with trial.log.current() as state:
        clock = blinded.OutcomeClock(state.design, trial.log.clock())
        sites = {known_site(state, site)} if site else set(filter(own, state.sites.values()))
        found = [p for p in state.roster if p.site in sites and search in p.id.casefold()]
        if outstanding:
            states: set[OutcomeState] = {outstanding, "overdue"}
            found = [participant for participant in found if clock.has(participant, states)]
        else:
            found.reverse()
        page = [
            blinded.record_of(state.design, p, clock, treats=trial.may(Action.RANDOMIZE, p.site))
            for p in found[offset : offset + limit]
        ]
    return ParticipantPage(len(found), page)
