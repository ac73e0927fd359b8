"""Gathering the data that a look is taken on, now or as of an earlier event."""

from collections.abc import Sequence
from copy import copy
from datetime import datetime, timedelta

import numpy as np
from msgspec.structs import replace

from equipoise.allocation import adaptive
from equipoise.allocation.evidence import Evidence
from equipoise.allocation.outlook import predicted_targets, to_recruit
from equipoise.arrays import Floats, Mask
from equipoise.design import Target
from equipoise.models.dataset import Outlook
from equipoise.trial.commands.clock import SKEW
from equipoise.trial.state.arms import to_mask
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.snapshot import Look, Records, Snapshot
from equipoise.trial.state.tallies import Tallies, cutoff, is_reported, time_at_risk
from equipoise.trial.state.trial_state import TrialState

OLDEST_DATA = timedelta(hours=1)
"""A look that took longer than this to work out is taken again."""


def snapshot(state: TrialState, now: datetime, *, final: bool = False, as_of: int | None = None) -> Snapshot:
    """The outcomes that count at `now`. At the `final` look, one that never came is missing."""
    design, looks = state.design, state.looks
    reporting, everyone = looks.tallies, None
    if looks.cache.slow:
        everyone = _participants_as_of(state, as_of or state.seq)
        if as_of is not None and as_of < state.seq:
            reporting = Tallies(design, everyone)
    tallies = Tallies(design, everyone or state.roster, final=True) if final else reporting
    if not (design.stopping or everyone is not None):
        return Snapshot(tallies.groups, tallies.snapshot(now), state.enrolled)
    judged = (design.target_of(rule) for rule in design.stopping if design.allocation.binding)
    counting = None if everyone is None else [each for each in everyone if each.counts]
    return Snapshot(
        groups=tallies.groups,
        tallies=tallies.snapshot(now),
        enrolled=state.enrolled,
        reported={target.name: reporting.reported_share(target, now) for target in judged} or None,
        outlook=_outlook(state, counting, now) if predicted_targets(design) else None,
        records=None if counting is None else Records(counting, now, final, tuple(looks.arms_added)),
    )


def may_cite(state: TrialState, now: datetime, seq: int, at: datetime) -> bool:
    """Whether a look may be logged now on the data as of the event `seq` and the time `at`.

    Only participants' records may have changed since, and only after that time.
    """
    since = [time for change, time, _ in state.looks.journal if change > seq]
    recent = -SKEW <= now - at <= OLDEST_DATA and all(time >= at - SKEW for time in since)
    return state.looks.cache.slow and recent and len(since) == state.seq - seq


def standing_data(state: TrialState, look: Look) -> Snapshot:
    """The standing look's data, with the participants' records as they then were if its model needs them."""
    if not state.looks.cache.slow:
        return look.data
    counting = [each for each in _participants_as_of(state, look.data_seq) if each.counts]
    return replace(look.data, records=Records(counting, look.data_at, False, tuple(state.looks.arms_added)))


def standing_evidence(state: TrialState, look: Look) -> Evidence:
    cache = state.looks.cache
    if cache.evidence is None or cache.evidence[0] != look.seq:
        cache.evidence = look.seq, state.looks.analysis(state).evidence([standing_data(state, look)])
    return cache.evidence[1]


def _is_followed(target: Target, participants: Sequence[Participant], now: datetime) -> Mask:
    """For each participant, whether their outcome counts or is declared missing, so that no more is to come."""
    if target.time_to_event:
        _, happened, at_risk, _ = time_at_risk(target, participants, now)
        missing = np.array([each.values.get(target.name, 0) is None for each in participants], bool)
        return np.asarray(happened | missing | (at_risk >= target.follow_up_days))
    passed = cutoff(target, now)
    return np.array([each.since <= passed and is_reported(target, each.values) for each in participants], bool)


def _participants_as_of(state: TrialState, seq: int) -> list[Participant]:
    earlier = {record.seq: record for change, _, record in reversed(state.looks.journal) if change > seq}
    return [earlier.get(each.seq) or copy(each) for each in state.roster if each.seq <= seq]


def _outlook(state: TrialState, counting: list[Participant] | None, now: datetime) -> Outlook:
    design, tallies = state.design, state.looks.tallies
    everyone = [each for each in state.roster if each.counts] if counting is None else counting
    places = {group: place for place, group in enumerate(tallies.groups)}
    groups = np.array([places[tallies.group_of(each)] for each in everyone], np.int64)
    arms = np.array([each.arm for each in everyone], np.int64)
    pending = {}
    for name in predicted_targets(design):
        followed = _is_followed(design.targets[name], everyone, now)
        pending[name] = np.zeros((1, len(places), len(design.arms)))
        np.add.at(pending[name][0], (groups, arms), ~followed)
    assigned = np.zeros((1, len(design.subgroups), len(design.arms)))
    np.add.at(assigned[0], (np.array([subgroup for _, subgroup in places])[groups], arms), 1)
    return Outlook(pending, to_recruit(design, assigned, _weights_in_force(state)[None]))


def _weights_in_force(state: TrialState) -> Floats:
    """Returns weights[subgroup, arm] of the drawable arms: the standing look's, or else the design's ratio."""
    design, looks, look = state.design, state.looks, state.looks.look
    weights = np.tile(np.array(design.ratio, float), (len(design.subgroups), 1))
    if look and state.method == "adaptive":
        evidence, rows = looks.analysis(state).evidence([look.data]), np.array([0])
        for subgroup, logged in enumerate(look.probabilities):
            if logged:
                parts = {kind: np.array([row]) for kind, row in logged.items()}
                arms, control = to_mask(design, [look.open[subgroup]]), np.array([look.control])
                weights[subgroup] = adaptive.weigh(evidence, subgroup, rows, arms, control, parts).weights[0] + 1e-6
    recruiting = state.phase in ("recruiting", "paused")
    drawable: Floats = weights * to_mask(design, looks.history.drawable(looks.full, hold=False)) * recruiting
    return drawable
