"""The logged weights over the course of a trial, in few enough points to plot."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import DecodeError, Struct

from equipoise.allocation.ppb import PPB
from equipoise.trial import events as ev
from equipoise.trial.state.roster import Participant


class Point(Struct, frozen=True):
    """One draw. `place` counts assignments of any source from 1, and each weight is a share of 1."""

    place: int
    seq: int
    at: datetime
    adaptive: bool
    weights: dict[str, float]


class Timeline(Struct, frozen=True):
    """`points` are spread evenly over the `drawn` assignments, and include the first and the last."""

    arms: list[str]
    drawn: int
    points: list[Point]


def plotted(roster: Iterable[Participant], points: int, as_of: int | None = None) -> tuple[int, dict[int, int]]:
    """How many were drawn, and the place of each draw to plot, by its seq.

    Those who were restricted to some of the arms had weights of their own, and are left out unless all were.
    """
    everyone = [participant for participant in roster if as_of is None or participant.seq <= as_of]
    drawn = [index for index, participant in enumerate(everyone) if participant.source == "drawn"]
    chosen = [index for index in drawn if everyone[index].eligible is None] or drawn
    if len(chosen) > points:
        chosen = [chosen[step * (len(chosen) - 1) // (points - 1)] for step in range(points)]
    return len(drawn), {everyone[index].seq: index + 1 for index in chosen}


def point_of(arms: Sequence[str], place: int, seq: int, body: str) -> Point | None:
    """None if the event is damaged."""
    try:
        event = ev.decode(body)
    except (DecodeError, RecursionError):
        return None
    if not isinstance(event.data, ev.ParticipantRandomized) or not (draw := event.data.draw):
        return None
    return Point(place, seq, event.at, draw.look is not None, shares(arms, draw.weights))


def shares(arms: Iterable[str], parts: Iterable[int]) -> dict[str, float]:
    """An arm that was added later has none. A forged number is cut to fit."""
    return {arm: min(max(part, 0), PPB) / PPB for arm, part in zip(arms, parts, strict=False)}
