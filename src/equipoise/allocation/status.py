"""Which arms are open and which have won, in each subgroup, and how a verdict changes that."""

from dataclasses import dataclass, fields

import numpy as np

from equipoise.allocation.evidence import NO_CONTROL
from equipoise.arrays import Integers, Mask, take
from equipoise.design import Design, StoppingRule


@dataclass(frozen=True)
class Verdicts:
    """Stopping rule number `rule` (from 0) acts on arms[row, arm] in some `rows` of a batch.

    A `subgroup` of None stands for all of them. Only an arm in `may_win`[row, arm] can win as the last one left.
    """

    rule: int
    subgroup: int | None
    rows: Integers
    arms: Mask
    may_win: Mask
    binding: bool


@dataclass(frozen=True)
class ArmStatus:
    """The state of the arms in a batch of trials."""

    open: Mask
    """[B, subgroup, arm]"""
    won: Mask
    """[B, subgroup, arm]"""
    ended: Mask
    """[B, subgroup]: whether a verdict has ended recruitment."""
    awaits_final_look: Mask
    """[B, subgroup]: whether recruitment ended for an expected success, so that the final rules must still run."""
    control: Integers
    """[B]"""

    @classmethod
    def at_start(cls, design: Design, batch: int = 1) -> "ArmStatus":
        shape = batch, len(design.subgroups), len(design.arms)
        control = NO_CONTROL if design.control_index is None else design.control_index
        return cls(
            open=np.ones(shape, bool, order="F"),
            won=np.zeros(shape, bool, order="F"),
            ended=np.zeros(shape[:2], bool, order="F"),
            awaits_final_look=np.zeros(shape[:2], bool, order="F"),
            control=np.full(batch, control),
        )

    @classmethod
    def stacked(cls, batches: "list[ArmStatus]") -> "ArmStatus":
        if all(each is batches[0] for each in batches) and len(batches[0].control) == 1:
            return batches[0].rows(np.zeros(len(batches), np.int64))
        return cls(*(np.concatenate([getattr(each, part.name) for each in batches]) for part in fields(cls)))

    def rows(self, rows: Integers) -> "ArmStatus":
        """A copy of some rows."""
        return ArmStatus(*(take(part, rows) for part in vars(self).values()))

    def copy(self) -> "ArmStatus":
        return ArmStatus(*(part.copy("K") for part in vars(self).values()))

    def set_rows(self, rows: Integers, to: "ArmStatus") -> None:
        for part, new in zip(vars(self).values(), vars(to).values(), strict=True):
            part[rows] = new

    def for_final_look(self) -> "ArmStatus":
        """A copy in which the subgroups that await the final look are judged again."""
        status = self.copy()
        status.ended[self.awaits_final_look] = False
        status.awaits_final_look[:] = False
        return status

    def undecided(self, subgroup: int | None) -> Mask:
        """[B, arm]: the open arms of a subgroup that no verdict has ended, or of any such subgroup."""
        if subgroup is None and self.ended.shape[1] > 1:
            return np.asarray((self.open & ~self.ended[..., None]).any(1))
        return self.open[:, subgroup or 0] & ~self.ended[:, subgroup or 0, None]

    def add_arms(self, rows: Integers, arms: Mask) -> None:
        """Open the new arms[arm] in place. A subgroup that ended with only its control left starts again."""
        open_arms, control = self.open[rows], self.control[rows]
        control_alone = (open_arms == (np.arange(len(arms)) == control[:, None, None])).all(-1) & open_arms.any(-1)
        self.ended[rows] &= ~(control_alone & arms.any())
        self.open[rows] = open_arms | (arms & ~self.ended[rows][..., None])

    def enact(self, rule: StoppingRule, verdicts: Verdicts) -> None:
        """Change the status in place. Recruitment ends in a subgroup that is left with under two open arms.

        The last arm wins only if a `best` rule dropped its last rival.
        """
        for subgroup in range(self.ended.shape[1]) if verdicts.subgroup is None else [verdicts.subgroup]:
            going = ~self.ended[verdicts.rows, subgroup]
            rows = verdicts.rows[going]
            open_arms = self.open[rows, subgroup]
            arms = verdicts.arms[going] & open_arms
            if rule.wins:
                self.won[rows, subgroup] |= arms
            if rule.then in ("win", "stop"):
                self.ended[rows, subgroup] = True
                self.awaits_final_look[rows, subgroup] = rule.awaits_final_look
                continue
            closing = np.arange(arms.shape[1]) == self.control[rows, None] if rule.then == "promote" else arms
            open_arms &= ~closing
            alone = open_arms.sum(-1) < 2
            self.open[rows, subgroup], self.ended[rows, subgroup] = open_arms, alone
            if rule.then == "promote":  # a subgroup that had dropped the new control cannot go on
                self.ended[rows, subgroup] |= ~arms.any(-1)
            if rule.then == "drop" and rule.when == "best":
                self.won[rows, subgroup] |= open_arms & alone[:, None] & verdicts.may_win[going]
        if rule.then == "promote":
            self.control[verdicts.rows] = verdicts.arms.argmax(-1)
