"""The data that a model is given: the participants of a batch of trials, and their tallies."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.stats import JointDraws

if TYPE_CHECKING:
    from equipoise.design import Target


@dataclass(frozen=True)
class Dataset:
    """One target's participant-level data. Arrays are [B, participant], in order of assignment.

    An array that is the same in every row of the batch may have a single row. Duplicates are left out.
    """

    enrolled: Mask
    """False only where a trial has fewer participants than the widest of its batch."""
    counted: Mask
    """Whether the model may use the outcome. `value` and `days` mean nothing for anyone else."""
    value: Floats
    """The cell of a categorical target, the measurement or score of a continuous one, or 1 for an event."""
    days: Floats | None
    """For a time to event, the days at risk that count."""
    arm: Integers
    group: Integers
    """A row of `LookData.groups`, which says what arms the participant could have had."""
    strata: Mapping[str, Integers]
    """The place of the participant's level in each factor's list."""
    covariates: Mapping[str, Floats]
    """In the covariate's own unit. One that is not known yet is at its centre."""
    site: Integers
    day: Floats
    """Days since the first participant was randomized."""
    era: Integers
    """How many times arms had been added to the trial since its first participant."""


@dataclass(frozen=True)
class Outlook:
    """The outcomes that are still to come, for a predictive probability."""

    pending: Mapping[str, Floats]
    """[target][B, group, arm]: participants whose outcome does not count yet, and is not declared missing."""
    to_recruit: Floats
    """[B, subgroup, arm]: the places that are left, split by the weights now in force."""


@dataclass(frozen=True)
class LookData:
    """All that a batch of looks may see. A model takes from it what it needs.

    A group is the participants who had the same arms available, in the same subgroup.
    """

    groups: Mask
    """[group, arm]"""
    subgroups: Integers
    """[group]: the subgroup that each group belongs to."""
    tallies: Mapping[str, Floats]
    """[target][B, group, arm, cell]"""
    enrolled: Integers
    """[B]"""
    participants: Callable[["Target", Integers], Dataset] | None = None
    """Gives a target's data for some `ids`. It is called only by a model that needs more than tallies."""
    ids: Integers | None = None
    """[B]: each row's id, which is passed to `participants`."""
    reported: Mapping[str, Floats] | None = None
    """[target][B]: the share of the outcomes that are due which has been reported. None stands for all."""
    outlook: Outlook | None = None
    draws: JointDraws | None = None
    """Posterior draws that were fitted elsewhere, the same for every row."""

    def dataset(self, target: "Target") -> Dataset:
        assert self.participants is not None and self.ids is not None
        return self.participants(target, self.ids)

    def rows(self, rows: Integers) -> "LookData":
        def some(arrays: Mapping[str, Floats]) -> dict[str, Floats]:
            return {name: take(array, rows) for name, array in arrays.items()}

        return replace(
            self,
            tallies=some(self.tallies),
            enrolled=self.enrolled[rows],
            ids=None if self.ids is None else self.ids[rows],
            reported=self.reported and some(self.reported),
            outlook=self.outlook and Outlook(some(self.outlook.pending), self.outlook.to_recruit[rows]),
        )
