"""Events about looks and verdicts, and the record of a draw."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from equipoise.allocation.schedule import Cause
from equipoise.design.model import Action
from equipoise.ledger.envelope import EventData, Hex32, Instant
from equipoise.models.seam import Fit

LookCause = Cause
Note = Literal["fallback", "relaxed"]


class Draw(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """The record of one draw. It has `look` and `probabilities` only if an adaptive rule gave the weights."""

    link: str
    weights: list[int]
    look: int | None = None
    probabilities: dict[str, list[int]] | None = None
    notes: list[Note] = []


class Check(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """The probabilities that stopping rule number `rule` (from 1) was tested on, in one `subgroup` or overall."""

    rule: int
    probabilities: list[int]
    subgroup: str | None = None


class Verdict(Struct, frozen=True, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """A stopping rule was met. With `too_few_reported`, the verdict waits for the committee even if it would bind."""

    rule: int
    then: Action
    arms: list[str]
    subgroup: str | None = None
    too_few_reported: bool = False


class LookTaken(EventData, frozen=True):
    """A look, with its data as tallies[target][group][arm][cell]. `groups` lists each group's arms, if any lacked one.

    A design with subgroups lists each group's level in `subgroups`, and has `subgroup_probabilities` in place of
    `probabilities`. A look that was worked out with no lock held saw the log `as_of` an earlier event and time.
    """

    cause: LookCause
    tallies: dict[str, list[list[list[int | float]]]]
    groups: list[list[str]] | None = None
    probabilities: dict[str, list[int]] | None = None
    checks: list[Check] = []
    verdicts: list[Verdict] = []
    failed: bool = False
    reason: str | None = None
    subgroups: list[str] | None = None
    subgroup_probabilities: dict[str, dict[str, list[int]]] | None = None
    fits: list[Fit] = []
    as_of: tuple[int, Instant] | None = None

    def probabilities_by_subgroup(self, levels: Sequence[str | None]) -> list[dict[str, list[int]] | None]:
        by_level = self.subgroup_probabilities or {}
        return [self.probabilities if level is None else by_level.get(level) for level in levels]


class DrawsUploaded(EventData, frozen=True):
    """`upload` is the hash of the stored draws, which were fitted to the log as of `data_as_of`.

    The rest is their author's account: the name and SHA-256 of the model's file, the software, and its diagnostics.
    """

    upload: Hex32
    rows: int
    data_as_of: int
    model_file: str | None = None
    software: str | None = None
    diagnostics: str | None = None


class VerdictDecided(EventData, frozen=True):
    verdict: int
    accepted: bool
    reason: str


LookEvent = LookTaken | DrawsUploaded | VerdictDecided
