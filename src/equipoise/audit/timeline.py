"""The logged weights over the course of a trial, in few enough points to plot."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import DecodeError, Struct

from equipoise.allocation.ppb import PPB
from equipoise.ledger.chain import Record
from equipoise.trial import events as ev
from equipoise.trial.state.trial_state import TrialState


class Point(Struct, frozen=True):
    """One draw. `place` counts assignments of any source from 1, and each weight is a share of 1.

    A draw that did not adapt also has the `planned` shares: the design's ratio over the arms that were available.
    Its own weights swing from draw to draw, as a block fills or as minimization corrects an imbalance.
    """

    place: int
    seq: int
    at: datetime
    adaptive: bool
    weights: dict[str, float]
    planned: dict[str, float] | None = None


class Timeline(Struct, frozen=True):
    """`points` are spread evenly over the `drawn` assignments, and include the first and the last."""

    arms: list[str]
    drawn: int
    points: list[Point]


class Sample:
    """The draws to plot, chosen from the state. Their events can then be read with no lock held.

    Participants who were restricted to some arms had weights of their own, and are left out unless all were.
    """

    def __init__(self, state: TrialState, points: int, as_of: int | None = None) -> None:
        everyone = [participant for participant in state.roster if as_of is None or participant.seq <= as_of]
        drawn = [index for index, participant in enumerate(everyone) if participant.source == "drawn"]
        chosen = [index for index in drawn if everyone[index].eligible is None] or drawn
        if len(chosen) > points:
            chosen = [chosen[step * (len(chosen) - 1) // (points - 1)] for step in range(points)]
        self._drawn, self._designs = len(drawn), list(state.looks.designs)
        self.chosen = {everyone[index].seq: (index + 1, everyone[index].available) for index in chosen}
        """By the seq of each draw, its place and its available arms."""

    def timeline(self, records: Iterable[Record]) -> Timeline:
        """The records are in order, and may include others than those chosen. A damaged one is left out."""
        points = [point for seq, body, _ in records if seq in self.chosen and (point := self._point(seq, body))]
        return Timeline(list(points[-1].weights) if points else self._designs[-1][1].arms, self._drawn, points)

    def _point(self, seq: int, body: str) -> Point | None:
        try:
            event = ev.decode(body)
        except (DecodeError, RecursionError):
            return None
        if not isinstance(event.data, ev.ParticipantRandomized) or not (draw := event.data.draw):
            return None
        design = next(design for since, design in reversed(self._designs) if since < seq)
        place, available = self.chosen[seq]
        ratio = [share * (arm in available) for arm, share in enumerate(design.ratio)]
        planned = {arm: share / sum(ratio) for arm, share in zip(design.arms, ratio, strict=True)}
        adaptive = draw.look is not None
        return Point(place, seq, event.at, adaptive, shares(design.arms, draw.weights), None if adaptive else planned)


def shares(arms: Iterable[str], parts: Iterable[int]) -> dict[str, float]:
    """Each arm's parts as a share of 1, clipped in case they are forged. An arm that was added later is left out."""
    return {arm: min(max(part, 0), PPB) / PPB for arm, part in zip(arms, parts, strict=False)}
