"""What permuted blocks and minimization remember: the places left, and the counts at each level."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from equipoise.allocation.balanced import block_places
from equipoise.allocation.draw import ticket
from equipoise.design import Design
from equipoise.trial.state.arms import ArmSet, to_mask


class Stratum(NamedTuple):
    """Participants who are balanced together: they have the same levels and the same eligible arms."""

    eligible: ArmSet | None
    levels: tuple[str, ...]


class Balance:
    def __init__(self, design: Design) -> None:
        self._design = design
        self._blocks: dict[Stratum, tuple[ArmSet, list[int]]] = {}
        self._margins: dict[Hashable, list[int]] = {}

    def copy(self) -> "Balance":
        twin = Balance(self._design)
        twin._blocks, twin._margins = self._blocks.copy(), {key: n.copy() for key, n in self._margins.items()}
        return twin

    def stratum(self, site: str, strata: Mapping[str, str], eligible: ArmSet | None) -> Stratum:
        levels = [strata[factor] for factor in self._design.strata]
        return Stratum(eligible, (*levels, site) if self._design.allocation.stratify_by_site else tuple(levels))

    def places(self, stratum: Stratum, available: ArmSet, link: bytes) -> list[int]:
        """Each arm's places left in the stratum's block. If a new block is needed, the link chooses its size."""
        offered, left = self._blocks.get(stratum) or (0, [0] * len(self._design.arms))
        if offered == available and any(left):
            return left
        size_ticket = np.array([ticket(link, b"block")])
        found = block_places(self._design, np.array([left]), to_mask(self._design, [available]), size_ticket)
        places: list[int] = found[0].tolist()
        return places

    def take_place(self, stratum: Stratum, available: ArmSet, link: bytes, arm: int) -> None:
        left = self.places(stratum, available, link).copy()
        left[arm] = max(left[arm] - 1, 0)
        self._blocks[stratum] = available, left

    def alike(self, stratum: Stratum) -> list[list[int]]:
        """Returns counts[factor][arm] of the earlier participants at each of this stratum's levels."""
        return [counts.copy() for counts in self._counts(stratum)]

    def count(self, stratum: Stratum, arm: int, sign: int) -> None:
        for counts in self._counts(stratum):
            counts[arm] += sign

    def _counts(self, stratum: Stratum) -> list[list[int]]:
        arms = len(self._design.arms)
        factors = enumerate(stratum.levels or ("everyone",))
        return [self._margins.setdefault((stratum.eligible, *factor), [0] * arms) for factor in factors]


def same_balance(old: Design, new: Design) -> bool:
    """Whether blocks and counts carry over an amendment. If not they start afresh, so no arm has to catch up."""

    def shape(design: Design) -> object:
        rule = design.allocation
        return design.ratio, design.block_sizes, list(design.strata), rule.stratify_by_site, rule.rule

    return shape(old) == shape(new)
