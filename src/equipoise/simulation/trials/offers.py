"""The arms and weights that the next participant of each trial would get.

They depend on the participant's kind: their subgroup, and the arms that they are restricted to.
"""

import numpy as np

from equipoise.allocation import adaptive
from equipoise.allocation.balanced import fixed_shares
from equipoise.allocation.look import LookResult
from equipoise.allocation.outlook import predicted_targets
from equipoise.allocation.ppb import FAILED, apportion
from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.simulation.cohort import Numbers, eligibility_groups
from equipoise.simulation.trials.roster import Roster

NO_LOOK = -1


class Offers:
    """Arrays are [kind, trial] or [kind, arm, trial].

    A participant is turned away if their restriction leaves under two arms, or if the probabilities of those arms
    cannot be integrated. Their place goes at once to someone who is the same but has no restriction.
    """

    def __init__(self, roster: Roster) -> None:
        design, cohort = roster.design, roster.cohort
        self._roster = roster
        self._subsets = eligibility_groups(design)[: 1 if cohort.groups is None else None]
        self._subgroups = cohort.subgroups(design)
        shape = len(design.subgroups) * len(self._subsets), len(design.arms), roster.trials
        self.available, self.weights = np.ones(shape, bool), np.zeros(shape, np.int64)
        self.group, self.restriction = np.zeros((2, *shape[::2]), np.int64)
        self.standing = np.full(roster.trials, NO_LOOK)
        """The number of the look whose probabilities the draws rest on."""
        self.failures = np.zeros(roster.trials, np.int64)
        self._looks: dict[int, tuple[LookResult, Integers]] = {}
        self._drawable = np.ones((roster.trials, len(design.subgroups), len(design.arms)), bool, order="F")
        self._gone = np.zeros((roster.trials, len(design.arms)), bool, order="F")
        self._look_weights = np.zeros(self._drawable.shape)

    def kinds(self, some: slice) -> Numbers | None:
        """Returns the kind[participant, trial] of some participants, or None if there is only one kind."""
        restrictions = self._roster.cohort.groups
        if self._subgroups is None:
            return None if restrictions is None else restrictions[some]
        return self._subgroups[some] * np.int64(len(self._subsets)) + (restrictions is not None and restrictions[some])

    def weights_in_force(self) -> Floats:
        """[trial, subgroup, arm]: those of the standing look, or else the design's ratio."""
        adapting = (self.standing != NO_LOOK) & (self._roster.enrolled >= (self._roster.design.allocation.burn_in or 0))
        return np.where(adapting[:, None, None], self._look_weights + 1e-6, self._roster.design.ratio)

    def set_arms(self, trials: Integers, drawable: Mask, gone: Mask) -> None:
        """Sets the arms that are drawable[row, subgroup, arm] in some trials, and those that are gone[row, arm] for
        good.
        """
        self._drawable[trials], self._gone[trials] = drawable, gone
        for subgroup in range(drawable.shape[1]):
            for restriction in range(len(self._subsets)):
                enough = (drawable[:, subgroup] & self._subsets[restriction]).sum(-1) >= 2
                self._offer(subgroup * len(self._subsets) + restriction, trials, restriction * enough)

    def set_look(self, result: LookResult, trials: Integers, going: Mask) -> None:
        """Go on from a look at some trials. Where it failed, the one before it stands.

        An earlier look is kept only while a trial that is still going[trial] rests on it.
        """
        number, stands = int(self.standing.max()) + 1, np.flatnonzero(~result.failed)
        self.standing[trials[stands]] = number
        in_use = self.standing[going]
        self._looks = {each: look for each, look in self._looks.items() if (in_use == each).any()}
        self._looks[number] = result, trials
        for subgroup in result.probabilities if predicted_targets(self._roster.design) else ():
            rows, weights = result.weights(subgroup)
            kept = ~result.failed[rows]
            self._look_weights[trials[rows[kept]], subgroup] = weights[kept]
        if self.failures.any():  # a restriction that could not be weighed gets another try
            self.set_arms(trials, self._drawable[trials], self._gone[trials])

    def weigh(self, trials: Mask, control: Integers) -> None:
        """Work out the weights of some trials, from their standing looks or else from the ratio."""
        if self._roster.design.allocation.rule == "fixed":
            for available, weights in zip(self.available, self.weights, strict=True):
                weights[:, trials] = apportion(fixed_shares(self._roster.design, available.T[trials])).T
        for number, (result, looked_at) in self._looks.items():
            wanted = trials[looked_at] & (self.standing[looked_at] == number)
            for subgroup in result.probabilities if wanted.any() else ():
                for restriction in range(len(self._subsets)):
                    self._weigh(result, looked_at, wanted, subgroup, restriction, control)

    def _weigh(
        self, result: LookResult, looked_at: Integers, wanted: Mask, subgroup: int, restriction: int, control: Integers
    ) -> None:
        """Sets the weights of one kind of participant.

        If their arms are not those that the look compared, the probabilities are integrated again from its data.
        """
        rows, logged = result.probabilities[subgroup]
        kind, evidence = subgroup * len(self._subsets) + restriction, result.evidence
        if not wanted[rows].all():
            some = np.flatnonzero(wanted[rows])
            rows, logged = rows[some], {name: take(parts, some) for name, parts in logged.items()}
        if not len(rows):
            return
        trials = looked_at[rows]
        available, control = take(self.available[kind].T, trials), control[trials]
        other_arms = (available != take(result.status.open[:, subgroup], rows)).any(-1)
        if len(other := np.flatnonzero(other_arms | (control != result.status.control[rows]))):
            afresh = adaptive.probabilities(evidence, subgroup, rows[other], available[other], control[other])
            logged = {name: parts.copy("K") for name, parts in logged.items()}
            for name, parts in afresh.items():
                logged[name][other] = parts
        weights = adaptive.weigh(evidence, subgroup, rows, available, control, logged).weights
        if len(failed := np.flatnonzero(weights[:, 0] == FAILED)):
            self.failures[trials[failed]] += 1
            self._offer(kind, trials[failed], np.zeros_like(failed))
            by_ratio = apportion(fixed_shares(self._roster.design, available[failed]))
            weights[failed] = self.weights[kind - restriction].T[trials[failed]] if restriction else by_ratio
        for stored, weight in zip(self.weights[kind], weights.T, strict=True):
            stored[trials] = weight

    def _offer(self, kind: int, trials: Integers, restriction: Integers) -> None:
        """Sets the arms and the group of one kind of participant.

        No comparison involves an arm that is gone, so such an arm makes no difference to the group.
        """
        subgroup = kind // len(self._subsets)
        drawable, subset = self._drawable[trials, subgroup], self._subsets[restriction]
        drawable |= drawable.sum(-1, keepdims=True) < 2  # nobody is drawn, but the arithmetic needs arms
        self.restriction[kind, trials] = restriction
        self.available[kind].T[trials] = drawable & subset
        self.group[kind, trials] = self._roster.groups_of(subgroup, (drawable | self._gone[trials]) & subset)
