"""Randomizing in every stratum and eligibility subset, before and after outcomes are known."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from equipoise.design import Design
from equipoise.validation import made_up, reference
from equipoise.validation.made_up import SAMPLING_ERROR, MadeUpParticipant, PosteriorDraws, Values
from equipoise.validation.reference import PPB
from equipoise.validation.rehearsal import Rehearsal, audit_check, rehearse, variant
from equipoise.validation.results import Check, near, same

BEFORE_OUTCOMES = (
    "Participants are randomized in every stratum and eligibility subset, with the stopping rules set aside. Each "
    "expected weight, ticket and arm comes from a second implementation, which shares no code with the first."
)
AFTER_OUTCOMES = (
    "Made-up outcomes, which favour the later arms, take the trial past its burn-in. The same participants are then "
    "randomized. The probabilities of a conjugate model are compared with draws from its textbook posterior. Those "
    "of a regression must favour the arm with the best outcomes."
)


def before_outcomes(design: Design) -> Iterator[Check]:
    yield from _randomize_all(variant(design), [[] for _ in design.arms])


def after_outcomes(design: Design) -> Iterator[Check]:
    rule, arms = design.document()["allocation"], len(design.arms)
    levels = max(map(len, design.strata.values()), default=1)
    needed = max(rule["burn_in"], *rule.get("update_at", [0])[:1], arms * levels * (rule["min_observed"] + 10))
    needed = min(needed, max(rule["burn_in"], design.max_participants // 2), design.max_participants - 1)
    spread = min(0.4, (needed / arms + 1) ** -0.5) if _is_conjugate(design) else 0.6
    by_arm = [
        made_up.outcomes(design, design.target, size, 0.5 + spread * (arm / (arms - 1) - 0.5))
        for arm, size in enumerate(_arm_sizes(design, needed))
    ]
    yield from _randomize_all(variant(design), by_arm)


def _arm_sizes(design: Design, total: int) -> list[int]:
    """Shares the participants among the arms in turn, and leaves a place on each arm that has a `max_per_arm`."""
    turns = (arm for turn in range(total) for arm, most in enumerate(design.max_per_arm) if turn < most - 1)
    sizes = Counter(islice(turns, total))
    return [sizes[arm] for arm in range(len(design.arms))]


def _is_conjugate(design: Design) -> bool:
    return made_up.textbook_posterior(design, design.target, [[] for _ in design.arms]) is not None


def _randomize_all(design: Design, by_arm: list[list[Values]]) -> Iterator[Check]:
    """Randomizes every made-up participant after importing `by_arm`. If a trial fills up, the rest go into another."""
    cases, history = made_up.cases_of(design), sum(map(len, by_arm))
    left_on_arms = (most - len(outcomes) for most, outcomes in zip(design.max_per_arm, by_arm, strict=True))
    room = int(max(min(design.max_participants - history, *left_on_arms), 1))
    for start in range(0, len(cases), room):
        with rehearse(design) as rehearsal:
            rehearsal.supply_kits(cases)
            sample = made_up.textbook_posterior(design, design.target, by_arm)
            if history:
                rehearsal.import_history(design.target, by_arm)
                sample = rehearsal.upload_if_external(design.target, sample)
            draws = _Draws(rehearsal, sample)
            for number, case in enumerate(cases[start : start + room], start + 1):
                yield from draws.randomize(f"P{number}", case)
            yield audit_check(rehearsal.trial)


class _Draws:
    """Follows one trial's events, and says what each draw should have been."""

    def __init__(self, rehearsal: Rehearsal, sample: PosteriorDraws | None) -> None:
        self._rehearsal, self._design, self._sample = rehearsal, rehearsal.design, sample
        self._document = rehearsal.design.document()
        self._blocks = reference.Blocks(self._document)
        self._earlier: list[tuple[tuple[str, ...], str, tuple[str, ...]]] = []
        self._enrolled_at_look = 0
        self._link = ""
        self._compared: set[tuple[str, ...]] = set()

    def randomize(self, participant: str, case: MadeUpParticipant) -> Iterator[Check]:
        arms = self._design.arms
        self._rehearsal.trial.randomize(participant, case.site, case.strata, case.eligible)
        *before, assignment = self._rehearsal.new_events()
        for data in before:
            self._follow(data)
        draw, available = assignment["draw"], [arm for arm in arms if arm in (case.eligible or arms)]
        details = [case.site, *(f"{factor} {level}" for factor, level in case.strata.items())]
        who = f"{participant} ({', '.join(details)}{'; only ' + ', '.join(available) if case.eligible else ''})"

        if self._rehearsal.history:
            yield from self._probabilities(who, draw, available)
        shares = self._shares(assignment, available)
        expected = ", ".join(f"{shares.get(arm, 0) / sum(shares.values()):.9f}" for arm in arms)
        actual = ", ".join(f"{weight / PPB:.9f}" for weight in draw["weights"])
        yield Check(f"{who}: weights", expected, actual, reference.weights_agree(arms, draw["weights"], shares))
        committed = reference.link_before(draw["link"]) == self._link
        due = reference.drawn_arm(arms, draw["weights"], draw["link"]) if committed else "a committed ticket's arm"
        yield same(f"{who}: arm for ticket {reference.ticket(draw['link'])}", due, assignment["arm"])
        self._follow(assignment)

    def _follow(self, data: dict[str, Any]) -> None:
        self._link = data.get("commitment") or data.get("draw", {}).get("link") or self._link
        if data["type"] == "LookTaken":
            self._enrolled_at_look = len(self._earlier)
        elif data["type"] == "ParticipantRandomized":
            self._earlier.append((tuple(data.get("eligible", ())), data["arm"], self._levels(data)))

    def _levels(self, assignment: dict[str, Any]) -> tuple[str, ...]:
        site = [assignment["site"]] if self._design.allocation.stratify_by_site else []
        return (*(assignment["strata"][factor] for factor in self._design.strata), *site)

    def _shares(self, assignment: dict[str, Any], available: list[str]) -> reference.Shares:
        rule, draw = self._document["allocation"], assignment["draw"]
        subset, levels = tuple(assignment.get("eligible", ())), self._levels(assignment)
        awaits_look = self._design.allocation.adaptive and "look" not in draw
        if rule["rule"] == "blocks" or awaits_look or len(self._earlier) < rule.get("burn_in", 0):
            return self._blocks.draw((subset, levels), available, draw["link"], assignment["arm"])
        if rule["rule"] == "fixed":
            return reference.fixed_shares(self._document, available)
        if rule["rule"] == "minimization":
            alike = [(arm, theirs) for their_subset, arm, theirs in self._earlier if their_subset == subset]
            return reference.minimization_shares(self._document, available, levels, alike)
        return reference.adaptive_shares(
            self._document, draw["probabilities"], available, self._enrolled_at_look, self._observed(assignment)
        )

    def _observed(self, assignment: dict[str, Any]) -> dict[str, int]:
        """Each arm's outcomes, in the participant's own subgroup if the design has subgroups."""
        factor = self._design.subgroup_factor
        level = assignment["strata"][factor] if factor else None
        arms = Counter(row["arm"] for row in self._rehearsal.history if factor is None or row[factor] == level)
        return {arm: arms[arm] for arm in self._design.arms}

    def _probabilities(self, who: str, draw: dict[str, Any], available: Sequence[str]) -> Iterator[Check]:
        """Checks a draw's probabilities, once for each set of available arms, since the outcomes do not change."""
        design, rule = self._design, self._design.allocation
        if tuple(available) in self._compared or len(self._earlier) < (rule.burn_in or 0):
            return
        self._compared.add(tuple(available))
        yield same(f"{who}: the draw adapts to the outcomes", True, "probabilities" in draw)
        for kind, parts in draw.get("probabilities", {}).items():
            if kind == "variance":
                yield from self._variances(who, parts, available)
                continue
            question = "best" if kind == "best" else "beats_control" if rule.versus else "beats_value"
            what = f"{who}: P({question.replace('_', ' ')})"
            if self._sample:
                expected = made_up.sampled_probabilities(
                    design, design.target, self._sample.draws, question, rule.threshold or 0, available
                )
                yield near(what, expected, (part / PPB for part in parts), SAMPLING_ERROR)
            else:
                by_arm = Counter(dict(zip(design.arms, parts, strict=True)))
                favoured = [arm for arm in available if not (rule.versus and arm == design.control)][-1]
                top = favoured if by_arm[favoured] == max(parts) else by_arm.most_common(1)[0][0]
                yield same(f"{what}: the highest", favoured, top)

    def _variances(self, who: str, parts: list[int], available: Sequence[str]) -> Iterator[Check]:
        if self._sample:
            variance = [v * (arm in available) for arm, v in zip(self._design.arms, self._sample.variance, strict=True)]
            expected = [each / sum(variance) for each in variance]
            yield near(f"{who}: shares of the posterior variance", expected, (part / PPB for part in parts), 1e-6)
