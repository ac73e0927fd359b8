"""The base class of the stopping rules' criteria, and the types in which they put questions to a posterior."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from equipoise.arrays import Floats, Integers, Mask
from equipoise.design.problems import Problems

if TYPE_CHECKING:
    from equipoise.design.model import Design, StoppingRule
    from equipoise.models.seam import Posterior


class Scope(NamedTuple):
    """Which subgroup a question is about, and which participants' outcomes are used."""

    subgroup: int | None = None
    """The place of a level in the subgroups' factor, or None for the overall effect."""
    concurrent: bool = False
    """Use only participants to whom all the compared arms were available: `among`, or an arm and the control."""


class Margin(NamedTuple):
    """A benefit on the outcome's own scale, or else as an odds or hazard ratio."""

    amount: float
    is_ratio: bool = False


class Forecast(NamedTuple):
    """The final test whose result a predictive probability is about."""

    probability: Callable[["Posterior", Integers], Floats]
    """Gives the probability[row, arm] that the final rule tests.

    It takes a batch of possible final posteriors, and the row of the present batch that each of them continues.
    """
    bound: float
    """An arm wins if its probability is above this."""
    when: str
    among: Mask
    control: int | None
    margin: Margin
    value: float | None
    recruit: bool
    """Whether recruitment runs to its end. If not, only the pending outcomes come in."""


class Question(NamedTuple):
    """A rule, asked of the open arms `among`[B, arm]. Every row of the batch has the same `control`."""

    design: "Design"
    rule: "StoppingRule"
    among: Mask
    control: int | None
    scope: Scope


class Criterion(ABC):
    """The event whose probability a stopping rule tests: its `when`."""

    keys: tuple[str, ...] = ()
    """The rule's keys that this criterion takes. It needs exactly one of them."""
    favourable: bool | None = True
    """Whether a high probability is good news for the arm. None if it is neither."""
    ranks_arms = False
    """Whether the question changes when the open arms do."""
    accuracy = 0.0
    """The accuracy of the probability, if it is poorer than the model's own."""

    @abstractmethod
    def probability(self, posterior: "Posterior", question: Question) -> Floats:
        """[B, arm]: the probability of the event for each open arm."""

    @abstractmethod
    def event_in_words(self, design: "Design", rule: "StoppingRule", subject: str) -> str:
        """What follows "the probability that", where `subject` stands for the arm."""

    @abstractmethod
    def holds(self, design: "Design", rule: "StoppingRule", benefit: Floats) -> Mask:
        """Whether the event is true of each arm, given its true benefit[..., arm]. If not, the arm is null for it.

        Benefit is the rate or mean, negated where lower is better. For a `margin_ratio` it is the log odds or hazard.
        """

    def compares(self, design: "Design", rule: "StoppingRule") -> str:
        """What an arm is compared with: "open arms", "control" or "nothing"."""
        return "open arms"

    def problems(self, key: str, design: "Design", rule: "StoppingRule") -> Problems:
        yield from ()


def margin_of(rule: "StoppingRule") -> Margin:
    return Margin(rule.margin_ratio, True) if rule.margin_ratio else Margin(rule.margin or 0.0)
