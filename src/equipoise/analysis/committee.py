"""When the committee of a re-run decides each verdict, and what it decides. It copies the real committee."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import median_high
from typing import NamedTuple

from equipoise.analysis.history import History
from equipoise.design import StoppingRule
from equipoise.trial.state.arms import ArmSet


class Response(NamedTuple):
    """A verdict is accepted or overruled after `delay` more assignments, and just after the event `seq` if given."""

    accepted: bool
    delay: int
    seq: int = 0


@dataclass(frozen=True)
class CommitteeResponses:
    """`logged` has the responses to the real verdicts, keyed by the seq of their look and their rule's index."""

    logged: Mapping[tuple[int, int], Mapping[tuple[str | None, ArmSet], Response]]
    usual: list[Response]
    """For each rule, the response to a verdict that the real trial did not have."""

    def response(self, look: int, rule: int, subgroup: str | None, arms: ArmSet) -> Response:
        """Returns the logged response to the same verdict.

        If there is none, it returns that to another verdict of the same rule and look, or else the rule's usual one.
        """
        logged = self.logged.get((look, rule), {})
        return logged.get((subgroup, arms)) or next(iter(logged.values()), self.usual[rule])


def committee_responses(
    history: History, rules: list[StoppingRule], first_rule: Mapping[int, int]
) -> CommitteeResponses:
    """Reads the committee's responses from the log.

    `first_rule` maps the seq of each look to the index in `rules` of the first rule of the design then in force.

    A rule's verdicts are usually overruled if some were and none was accepted. Otherwise they are accepted, after
    the median delay of that rule, or else of any rule. A verdict that was never decided waited to the end.
    """
    seqs = [each.seq for each in history.participants]
    logged: dict[tuple[int, int], dict[tuple[str | None, ArmSet], Response]] = {}
    for verdict in history.state.looks.verdicts:
        if verdict.seq in first_rule and verdict.fate != "binding":
            decided = verdict.decision.seq if verdict.decision else 0
            delay = bisect_right(seqs, decided or history.head.seq) - bisect_right(seqs, verdict.seq)
            responses = logged.setdefault((verdict.seq, first_rule[verdict.seq] + verdict.rule_number - 1), {})
            responses[verdict.subgroup, verdict.arms] = Response(verdict.fate != "overruled", delay, decided)
    every = [(rule, each) for (_, rule), responses in logged.items() for each in responses.values()]

    def usual(rule: StoppingRule) -> Response:
        own = [each for index, each in every if rules[index] == rule]
        accepted = [each.delay for each in own if each.accepted and each.seq]
        if not accepted and (overruled := [each.delay for each in own if not each.accepted]):
            return Response(False, median_high(overruled))
        of_any_rule = [each.delay for _, each in every if each.accepted and each.seq]
        return Response(True, median_high(accepted or of_any_rule or [each.delay for each in own] or [0]))

    return CommitteeResponses(logged, [usual(rule) for rule in rules])
