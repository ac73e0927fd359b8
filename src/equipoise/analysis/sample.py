"""From a trial's history to what the weighted estimates need: chances, and guesses that see only the past."""

from datetime import datetime

import numpy as np

from equipoise.allocation.ppb import Floats
from equipoise.analysis.aipw import Sample, guesses_from
from equipoise.analysis.history import Drawn, History, scores_of
from equipoise.design import Target
from equipoise.trial.state.arms import ArmSet
from equipoise.trial.state.tallies import cutoff


def sample_of(history: History, target: Target, outcomes: Floats, now: datetime) -> Sample:
    """The drawn participants who count and whose follow-up has passed. Only adaptive draws get a guess."""
    passed, arm_count = cutoff(target, now), len(history.state.design.arms)
    kept = [
        (place, participant, drawn)
        for place, (participant, drawn) in enumerate(zip(history.participants, history.draws, strict=True))
        if drawn and participant.counts and participant.since <= passed
    ]
    places = np.array([place for place, _, _ in kept], np.int64)
    shares = np.array([_shares(drawn, each.available, arm_count) for _, each, drawn in kept], float)
    shares = shares.reshape(-1, arm_count)

    counted = history.counted(target, [each.seq for _, each, _ in kept], [each.since for _, each, _ in kept])
    sound = (counted.values == outcomes[counted.places]) & np.isin(counted.places, places)
    all_arms = np.array([each.arm for each in history.participants], np.int64)
    known = np.zeros((2, len(kept) + 1, arm_count))
    for sums, amounts in zip(known, (np.ones(sound.sum()), scores_of(target, counted.values[sound])), strict=True):
        np.add.at(sums, (counted.first[sound], all_arms[counted.places[sound]]), amounts)
        np.subtract.at(sums, (counted.last[sound], all_arms[counted.places[sound]]), amounts)
    guesses = guesses_from(*known.cumsum(1)[:, :-1])
    guesses[np.array([drawn.method != "adaptive" for _, _, drawn in kept], bool)] = np.nan
    return Sample(
        all_arms[places], scores_of(target, outcomes[places]), shares / shares.sum(-1, keepdims=True), guesses
    )


def _shares(drawn: Drawn, available: ArmSet, arm_count: int) -> list[int]:
    """The logged weights, but the ratio under blocks and minimization.

    Their logged weights depend on the arms before, and the last place of a block is certain. Without knowing
    those arms, which no outcome has shaped, everyone has the ratio's chance.
    """
    shares = drawn.draw.weights
    if drawn.method in ("blocks", "minimization"):
        shares = [share * (available >> arm & 1) for arm, share in enumerate(drawn.ratio)]
    return shares + [0] * (arm_count - len(shares))
