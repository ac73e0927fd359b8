"""The data that a look is taken on, and the way from them to the arrays that the stages take."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np
from msgspec import Struct

from equipoise.allocation.evidence import Evidence
from equipoise.arrays import Floats, Integers
from equipoise.design import Design, Target, Value
from equipoise.models.dataset import Dataset, LookData, Outlook
from equipoise.models.seam import Fit, Model
from equipoise.stats import JointDraws
from equipoise.trial.state.arms import ArmSet, to_mask
from equipoise.trial.state.roster import Participant, first_randomized_at
from equipoise.trial.state.tallies import DAY, Group, TallySnapshot, cutoff, time_at_risk
from equipoise.versions import Algorithm

Probabilities = dict[str, list[int]]
"""Parts per billion for each arm, by kind, as they are logged."""


class Records(Struct, frozen=True):
    """Copies of the participants' records, for a model that needs more than tallies. Duplicates are left out."""

    participants: Sequence[Participant]
    at: datetime
    final: bool
    arms_added: Sequence[int]
    """The seq of each amendment that added arms after the first participant."""


class Snapshot(Struct, frozen=True, gc=False):
    """One look's data. It shares nothing that later events change, so it can be used with no lock held."""

    groups: list[Group]
    tallies: TallySnapshot
    enrolled: int
    reported: dict[str, float] | None = None
    outlook: Outlook | None = None
    records: Records | None = None


class Look(Struct, frozen=True, gc=False):
    """The standing look, which later draws rest on. It saw the log as of the event `data_seq`, at `data_at`."""

    seq: int
    at: datetime
    data_seq: int
    data_at: datetime
    data: Snapshot
    open: tuple[ArmSet, ...]
    """For each subgroup, the arms that its `probabilities` run over, after any binding verdict."""
    control: int
    probabilities: list[Probabilities | None]
    has_probabilities: bool


class AnalysisPlan(Struct, frozen=True, eq=False):
    """How a trial reads its data at present. The looks of one batch have the same."""

    design: Design
    algorithm: Algorithm
    models: Mapping[str, Model]
    draws: JointDraws | None

    def evidence(self, snapshots: Sequence[Snapshot], repeat: Sequence[Fit] = ()) -> Evidence:
        """One row for each snapshot. All have the same groups, and one that has records must come alone."""
        design, first = self.design, snapshots[0]
        tallies = {}
        for name in design.targets:  # flattened first, since NumPy is slow to find the shape of nested lists
            cells = [cell for each in snapshots for group in each.tallies[name] for arm in group for cell in arm]
            tallies[name] = np.fromiter(cells, float).reshape(len(snapshots), len(first.groups), len(design.arms), -1)

        def participants(target: Target, ids: Integers) -> Dataset:
            assert first.records is not None and len(snapshots) == 1
            return _dataset(design, target, first.groups, first.records)

        data = LookData(
            groups=to_mask(design, [arms for arms, _ in first.groups]),
            subgroups=np.array([subgroup for _, subgroup in first.groups]),
            tallies=tallies,
            enrolled=np.array([each.enrolled for each in snapshots]),
            participants=participants,
            ids=np.arange(len(snapshots)),
            reported=_stacked([each.reported or {} for each in snapshots]) if first.reported else None,
            outlook=first.outlook and _outlook([each.outlook for each in snapshots if each.outlook]),
            draws=self.draws,
        )
        return Evidence(design, self.algorithm, self.models, data, repeat)


def _stacked(rows: Sequence[Mapping[str, float]]) -> dict[str, Floats]:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _outlook(rows: Sequence[Outlook]) -> Outlook:
    pending = {name: np.concatenate([row.pending[name] for row in rows]) for name in rows[0].pending}
    return Outlook(pending, np.concatenate([row.to_recruit for row in rows]))


def _dataset(design: Design, target: Target, groups: list[Group], records: Records) -> Dataset:
    everyone, days = records.participants, None
    if target.time_to_event:
        counted, happened, days, _ = time_at_risk(target, everyone, records.at)
        value = happened.astype(float)
    else:
        absent: dict[str, Value | None] = dict.fromkeys(target.components if records.final else ())
        passed = cutoff(target, records.at)
        value = np.array([target.observe(absent | p.values) if p.since <= passed else None for p in everyone], float)
        counted = ~np.isnan(value)
    start = first_randomized_at(everyone) or records.at
    sites: dict[str, int] = {}
    group_places = {group: place for place, group in enumerate(groups)}

    def whole(numbers: Sequence[int]) -> Integers:
        return np.array([numbers], np.int64)

    return Dataset(
        enrolled=np.ones((1, len(everyone)), bool),
        counted=counted[None],
        value=np.nan_to_num(value)[None],
        days=None if days is None else days[None],
        arm=whole([each.arm for each in everyone]),
        group=whole([group_places[each.available, design.subgroup_of(each.strata)] for each in everyone]),
        strata={
            name: whole([levels.index(p.strata[name]) for p in everyone]) for name, levels in design.strata.items()
        },
        covariates={
            name: np.array([[each.covariates.get(name, covariate.centre) for each in everyone]], float)
            for name, covariate in design.covariates.items()
        },
        site=whole([sites.setdefault(each.site, len(sites)) for each in everyone]),
        day=np.array([[max((each.since - start) / DAY, 0.0) for each in everyone]], float),
        era=np.searchsorted(records.arms_added, whole([each.seq for each in everyone])),
    )
