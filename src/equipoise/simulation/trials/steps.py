"""A batch of trials that takes one step at a time: assignments, outcomes, looks, decisions and amendments."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from equipoise.allocation.evidence import Evidence
from equipoise.allocation.look import LookResult, ProbabilitySource, evaluate_look, rounded
from equipoise.allocation.outlook import predicted_targets, to_recruit
from equipoise.allocation.status import ArmStatus
from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.design import Design
from equipoise.models.choice import models_of
from equipoise.models.dataset import LookData, Outlook
from equipoise.models.seam import Model
from equipoise.simulation.cohort import Cohort
from equipoise.simulation.trials.assigning import Assigner
from equipoise.simulation.trials.committee import Committee
from equipoise.simulation.trials.dataset import dataset
from equipoise.simulation.trials.offers import NO_LOOK, Offers
from equipoise.simulation.trials.roster import Roster
from equipoise.simulation.trials.tallies import GivenTally, PromptTally, tally_for
from equipoise.versions import LATEST_ALGORITHM

SourceOfLook = Callable[[Evidence, Integers, Integers], ProbabilitySource]
"""Takes a look's evidence, its trials and their bounds, and returns the source of that look's probabilities."""


class Trials:
    """The state of a batch of trials. `design` lists every arm, and the `late_arms` stay closed until `amend` opens
    them.
    """

    def __init__(
        self,
        design: Design,
        cohort: Cohort,
        *,
        models: Mapping[str, Model] | None = None,
        interim_models: Mapping[str, Model] | None = None,
        late_arms: Collection[str] = (),
        source_of_look: SourceOfLook | None = None,
    ) -> None:
        self.design, self.algorithm, self._source_of_look = design, LATEST_ALGORITHM, source_of_look
        self.models = models or models_of(design)
        self._interim_models = interim_models or self.models
        self.roster = roster = Roster(design, cohort)
        self.arms, self.enrolled = roster.arms, roster.enrolled
        """arms[participant, trial] is NOBODY for someone who was not enrolled."""
        self.tallies = {name: tally_for(target, roster) for name, target in design.targets.items()}
        judged = {design.target_of(rule).name for rule in design.stopping}
        self.watched = judged | {design.target.name} if design.allocation.adaptive else judged
        """The targets that a look uses."""
        self.committee = Committee(design)
        self.status = ArmStatus.at_start(design, roster.trials)
        self.joined = ~np.isin(design.arms, list(late_arms))
        self.status.open[:] &= self.joined
        self.ever_open = self.status.open.copy("K")
        self.stopped_early = np.zeros(roster.trials, bool)
        """[trial]: whether verdicts had ended the trial before its final look."""
        self.acted = np.zeros((roster.trials, len(design.stopping), len(design.arms)), bool)
        """[trial, rule, arm]: where each stopping rule has given a verdict."""
        self.looks = np.zeros(roster.trials, np.int64)
        """The number of interim looks that each trial has taken."""
        self.recruiting = np.ones(roster.trials, bool)
        """Whether the verdicts and `max_per_arm` allow another participant, now or after a hold."""
        self.admits = np.ones(self.status.ended.shape, bool, order="F")
        """[trial, subgroup]: whether someone who arrives now can be randomized."""
        self._failed_looks = np.zeros(roster.trials, np.int64)
        self._on_arm = np.zeros((roster.trials, len(design.arms)), np.int64)
        self._offers = Offers(roster)
        self._assigner = Assigner(roster, self._offers)
        self._arms_changed(np.arange(roster.trials))

    @property
    def ended(self) -> Mask:
        """[trial]: whether verdicts have ended recruitment in every subgroup."""
        return np.asarray(self.status.ended.all(1))

    @property
    def open(self) -> Mask:
        """[trial, arm]: whether the arm is open in any subgroup."""
        return np.asarray(self.status.open.any(1))

    @property
    def won(self) -> Mask:
        """[trial, arm]: whether the arm has won in any subgroup."""
        return np.asarray(self.status.won.any(1))

    @property
    def failed_looks(self) -> Integers:
        return np.asarray(self._failed_looks + self._offers.failures)

    def weights(self) -> Integers:
        """[trial, arm]: the weights of the next adaptive or fixed draw, in the first subgroup with no restriction."""
        return np.array(self._offers.weights[0].T)

    def room(self) -> Integers | int:
        """[trial]: how many participants can surely be enrolled before an arm is full."""
        if not self.design.allocation.max_per_arm:
            return int(self.roster.size)
        left = np.array(self.design.max_per_arm) - self._on_arm
        room: Integers = left.min(-1, where=self.open & (left > 0), initial=self.roster.size).astype(np.int64)
        return room

    def enrol(self, stop: Integers | int) -> None:
        """Draw the arms of the participants up to the place stop[trial], in the trials that are recruiting."""
        while True:
            start = self.roster.next_place
            until = np.where(self.recruiting, np.maximum(np.minimum(stop, start + self.room()), start), start)
            if not (until > start).any():
                return
            self._assign(until)
            if not self.design.allocation.max_per_arm:
                return

    def give(self, arm: int) -> None:
        """The next participant of each recruiting trial gets this arm, with no draw."""
        if self.recruiting.any():
            self._assign(self.roster.next_place + self.recruiting, arm)

    def record(
        self,
        target: str,
        places: ArrayLike,
        values: ArrayLike,
        days: ArrayLike | None = None,
        followed: ArrayLike | None = None,
        reported: float | None = None,
    ) -> None:
        """From now on these distinct places count with these values, or not at all where a value is NaN.

        It needs a cohort without `observe`. Values and days are as in `Observed`. By default someone is `followed`
        if they have a value. `reported` is the share of the outcomes that are due which has been reported.
        """
        tally = self.tallies[target]
        assert isinstance(tally, GivenTally)
        days, followed = (None if each is None else np.asarray(each) for each in (days, followed))
        tally.record(np.asarray(places, np.int64), np.asarray(values, float), days, followed)
        tally.reported = tally.reported if reported is None else reported

    def set_duplicate(self, place: int, duplicate: bool = True) -> None:
        """Flag an earlier participant as a duplicate, or lift the flag. It needs a cohort without `observe`."""
        roster, one, sign = self.roster, np.array([place]), -1 if duplicate else 1
        if roster.duplicates[place] == duplicate:
            return
        roster.duplicates[place] = False
        assigned = roster.counts(one)
        for tally in self.tallies.values():
            assert isinstance(tally, GivenTally)
            tally.count(one, sign)
        roster.duplicates[place] = duplicate
        roster.enrolled += sign * assigned[0]
        if self._assigner.minimization:
            self._assigner.minimization.recount(place, roster.arms_of(one)[0], sign)
        self._count_on_arms(one, assigned, sign)

    def data(self, trials: Integers, targets: Collection[str]) -> LookData:
        """What is known now of some targets, in some trials.

        Participant-level data are read only when a regression asks for them, so it must ask before the next step.
        """
        roster, tallies = self.roster, {name: self.tallies[name] for name in targets}
        return LookData(
            groups=roster.offered,
            subgroups=roster.subgroups,
            tallies={name: take(tally.cells, trials) for name, tally in tallies.items()},
            enrolled=roster.enrolled[trials],
            participants=lambda target, ids: dataset(roster, tallies[target.name], ids),
            ids=trials,
        )

    def to_recruit(self, trials: Integers) -> Floats:
        """[row, subgroup, arm]: the participants who are expected still to come, for an `Outlook`."""
        drawable = self._drawable(self.status, trials) & self.recruiting[trials, None, None]
        weights = self._offers.weights_in_force()[trials] * drawable
        return to_recruit(self.design, self.roster.by_subgroup()[trials], weights)

    def look(
        self,
        bounds: Integers,
        trials: Integers | None = None,
        *,
        final: bool = False,
        decided_at: ArrayLike = 0.0,
    ) -> None:
        """Looks at some trials, by default all that have not ended, with bounds[rule] or bounds[trial, rule].

        A verdict that waits is decided at decided_at[trial, rule], which broadcasts. A look that fails changes nothing.
        """
        if final:
            self.stopped_early = self.ended
        if trials is None:
            trials = np.flatnonzero(~self.ended | (final and self.status.awaits_final_look.any(1)))
        if not len(trials):
            return
        shape = self.acted.shape[:2]
        models = self.models if final else self._interim_models
        evidence = Evidence(self.design, self.algorithm, models, self._look_data(trials))
        bounds = take(np.broadcast_to(bounds, shape), trials)
        source = self._source_of_look(evidence, trials, bounds) if self._source_of_look else rounded
        result = evaluate_look(evidence, self.status.rows(trials), bounds, final=final, source=source, draws_only=True)
        self.looks[trials] += not final
        self._failed_looks[trials] += result.failed
        if final:
            self.committee.lapse(np.isin(self.committee.waiting.trial, trials))
        if result.verdicts or final:
            self.status.set_rows(trials, result.status)
            self._set_arms(self._note_verdicts(result, trials, np.broadcast_to(decided_at, shape)))
        if result.probabilities:
            self._offers.set_look(result, trials, ~self.ended)
        if not final and (result.probabilities or result.verdicts):
            self._weigh(trials)

    def decide(self, now: ArrayLike, overruled: Collection[int] = ()) -> None:
        """Accept the waiting verdicts whose time has come by now[trial], except those of the `overruled` rules."""
        if len(self.committee.waiting.trial):
            decided = self.committee.decide(self.status, np.broadcast_to(now, self.recruiting.shape), overruled)
            self._arms_changed(decided)

    def amend(
        self,
        opened: Collection[str] = (),
        closed: Collection[str] = (),
        design: Design | None = None,
        *,
        same_balance: bool = True,
    ) -> None:
        """Open late arms, close others, or go on under a `design` that differs only in its allocation.

        Arms open only in the trials that are recruiting. No look stands until the next one. Blocks and minimization
        start afresh if arms are added, or unless there is the `same_balance`.
        """
        self.design = self.roster.design = self.committee.design = design or self.design
        adding, closing = (np.isin(self.design.arms, list(arms)) for arms in (opened, closed))
        before = self.open
        self.joined |= adding
        self.status.add_arms(np.flatnonzero(self.recruiting), adding)
        self.status.open[:] &= ~closing
        self.ever_open |= self.status.open
        self.committee.lapse_amended(before, self.open)
        self._offers.standing[:] = NO_LOOK
        self._assigner = Assigner(self.roster, self._offers, self._assigner if same_balance and not opened else None)
        some = self.roster.so_far()
        self.roster.arms_added += [some.stop] if opened and some.stop else []
        self._on_arm = self.roster.by_group(self.roster.counts(some), some).sum(1)
        self._arms_changed(np.arange(self.roster.trials))

    def _assign(self, stop: Integers, given: int | None = None) -> None:
        start = self.roster.next_place
        self._assigner.assign(stop, self.admits if given is None else np.ones_like(self.admits), given)
        if self.design.allocation.max_per_arm:
            places = np.arange(start[stop > start].min(), stop.max())
            self._count_on_arms(places, self.roster.counts(places) & (places[:, None] >= start), 1)

    def _count_on_arms(self, places: Integers, chosen: Mask, sign: int) -> None:
        before = self._full()
        self._on_arm += sign * self.roster.by_group(chosen, places).sum(1)
        self._arms_changed(np.flatnonzero((before != self._full()).any(-1)))

    def _full(self) -> Mask:
        return self._on_arm >= np.array(self.design.max_per_arm)

    def _drawable(self, status: ArmStatus, trials: Integers) -> Mask:
        """[row, subgroup, arm]: the arms that can be drawn. There are none once the control is full."""
        drawable: Mask = take(status.open, trials) & ~take(status.ended, trials)[..., None]
        if self.design.allocation.max_per_arm:
            full = self._full()[trials]
            no_control = (full & (np.arange(full.shape[1]) == status.control[trials, None])).any(-1, keepdims=True)
            drawable &= ~(full | no_control)[:, None]
        return drawable

    def _set_arms(self, trials: Integers) -> None:
        drawable = self._drawable(self.status, trials)
        self.recruiting[trials] = (drawable.sum(-1) >= 2).any(-1)
        if self.design.allocation.while_waiting == "hold":
            drawable = self._drawable(self.committee.as_if_accepted(self.status), trials)
        self.admits[trials] = drawable.sum(-1) >= 2
        self._offers.set_arms(trials, drawable, self.joined & ~take(self.open, trials))

    def _weigh(self, trials: Integers) -> None:
        wanted = np.zeros_like(self.recruiting)
        wanted[trials] = True
        self._offers.weigh(wanted & self.recruiting, self.status.control)

    def _arms_changed(self, trials: Integers) -> None:
        if len(trials):
            self._set_arms(trials)
            self._weigh(trials)

    def _look_data(self, trials: Integers) -> LookData:
        data, design = self.data(trials, self.watched), self.design
        if design.allocation.binding and not all(isinstance(self.tallies[name], PromptTally) for name in self.watched):
            data = replace(data, reported={name: self.tallies[name].reported_share()[trials] for name in self.watched})
        if predicted := predicted_targets(design):
            roster, some = self.roster, self.roster.so_far()
            waiting = {name: roster.counts(some) & ~self.tallies[name].known().followed for name in predicted}
            pending = {name: roster.by_group(who, some)[trials].astype(float) for name, who in waiting.items()}
            data = replace(data, outlook=Outlook(pending, self.to_recruit(trials)))
        return data

    def _note_verdicts(self, result: LookResult, trials: Integers, decided_at: Floats) -> Integers:
        """Records a look's verdicts, and gives those that wait to the committee. Returns the trials that had any."""
        judged = np.zeros_like(self.recruiting)
        self.committee.lapse_overtaken(self.status)
        for found in result.verdicts:
            stands = ~result.failed[found.rows]
            given = replace(found, rows=trials[found.rows[stands]], arms=found.arms[stands])
            self.acted[given.rows, found.rule] |= given.arms
            judged[given.rows] = True
            if not found.binding:
                given = replace(given, may_win=found.may_win[stands])
                self.committee.add(given, self.status.control, decided_at[:, found.rule])
            elif self.design.stopping[found.rule].then == "promote":  # what waits was judged against the old control
                self.committee.lapse(np.isin(self.committee.waiting.trial, given.rows))
        self.committee.lapse_overtaken(self.status)
        return np.flatnonzero(judged)
