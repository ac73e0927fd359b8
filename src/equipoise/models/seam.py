"""The interface of a model. It gives a posterior for a batch of looks, which answers the criteria's questions.

"Best" and "beats" follow the target's `better`, and a positive margin means benefit. `among` is a mask[B, arm].
An arm outside it gets probability 0. An answer that cannot reach its stated accuracy is NaN.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from equipoise.arrays import Floats, Integers, Mask
from equipoise.design.criteria.base import Forecast as Forecast
from equipoise.design.criteria.base import Margin as Margin
from equipoise.design.criteria.base import Scope as Scope
from equipoise.models.dataset import LookData
from equipoise.models.report import RegressionReport


class Estimates(NamedTuple):
    """Posterior means, standard deviations and central 95% intervals, each [B, arm]."""

    mean: Floats
    sd: Floats
    low: Floats
    high: Floats


class Fit(Struct, frozen=True, forbid_unknown_fields=True):
    """What a look logs of one numerical fit: a digest of its data, the effort spent, and its check's result."""

    target: str
    digest: str
    effort: int
    error: float
    """The estimated error, as a share of the error that is allowed. Over 1, the fit has failed."""
    question: str = ""


class Posterior(Protocol):
    """One target's posterior in each row of a batch. The work is done when it is first asked for."""

    def rows(self, rows: Integers) -> "Posterior":
        """Some rows of the batch. They share any work that has been done."""

    def best(self, among: Mask, scope: Scope) -> Floats:
        """P(the arm is the best of `among`)."""

    def worst(self, among: Mask, scope: Scope) -> Floats:
        """P(the arm is the worst of `among`)."""

    def beats_value(self, value: float, among: Mask, scope: Scope) -> Floats:
        """P(the arm's rate or mean is on the better side of `value`)."""

    def beats_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        """P(the arm's benefit over the control exceeds the margin). The control gets 0."""

    def near_control(self, control: int, margin: Margin, among: Mask, scope: Scope) -> Floats:
        """P(the arm differs from the control by less than the margin). The control gets 0."""

    def all_near(self, margin: Margin, among: Mask, scope: Scope) -> Floats:
        """[B]: P(the best and the worst of `among` differ by less than the margin)."""

    def predicted_win(self, forecast: Forecast, scope: Scope) -> Floats:
        """P(the arm passes the final test, once the outcomes in `LookData.outlook` have come)."""

    def mean(self, scope: Scope) -> Floats:
        """[B, arm]: the posterior mean of each arm's rate or mean. It is much quicker than `estimates`."""

    def variance(self, scope: Scope) -> Floats:
        """[B, arm]: the posterior variance of each arm's rate or mean."""

    def estimates(self, scope: Scope) -> Estimates:
        """The estimates of each arm's rate or mean, on the outcome's own scale."""

    def effects(self, scope: Scope) -> Estimates | None:
        """The estimates of each arm's effect on the linear predictor, if the model has one."""

    def below(self, values: Floats, scope: Scope) -> Floats:
        """P(each arm's rate or mean is under values[arm]), for a plot of its density."""

    def report(self) -> RegressionReport | None:
        """Every term of a regression, for a batch of one row. Other models give None."""

    def tolerance(self, concurrent_with: Mask | None = None) -> Floats:
        """[B]: how far a logged probability may lie from the one that an audit works out again.

        `concurrent_with` has the compared arms, if the question was put to concurrent participants alone.
        """

    def fits(self) -> list[Fit]:
        """The numerical fits that the questions so far have needed, in a batch of one row."""


class Model(Protocol):
    """The model of one target."""

    follows_outcomes: bool
    """Whether the posterior follows the outcomes in the log. If not, its rules run only when someone asks."""
    slow: bool
    """Whether a look takes long enough that it must be worked out with no lock held."""

    def posterior(self, data: LookData, repeat: Sequence[Fit] = ()) -> Posterior | None:
        """The posterior, or None if there is none yet. An audit passes the logged fits, to `repeat` their effort."""
