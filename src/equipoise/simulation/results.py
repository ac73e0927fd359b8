"""What a simulation found. Each `_se` is the Monte Carlo standard error of the figure that it follows."""

from msgspec import Struct


class Distribution(Struct, frozen=True):
    """Each value that occurred, in rising order, with the share of trials that had it."""

    values: list[int]
    chances: list[float]

    def quantile(self, probability: float) -> int:
        """The least value at or under which that share of the trials fall."""
        below = 0.0
        for value, chance in zip(self.values, self.chances, strict=True):
            below += chance
            if below >= probability - 1e-12:
                return value
        return self.values[-1]


class EffectResult(Struct, frozen=True):
    """The final posterior mean of an arm's effect over the control, and how often its 95% interval holds the truth."""

    measure: str
    truth: float
    bias: float
    bias_se: float
    coverage: float
    coverage_se: float


class SubgroupArm(Struct, frozen=True, kw_only=True):
    """An arm within one subgroup. The fields are as in `ArmResult`."""

    truth: float
    works: bool
    mean_participants: float
    mean_participants_se: float
    prob_win: float
    prob_win_se: float
    prob_dropped: float
    prob_dropped_se: float
    bias: float
    bias_se: float
    rmse: float
    rmse_se: float
    effect: EffectResult | None


class ArmResult(SubgroupArm, frozen=True, kw_only=True):
    """`bias` and `rmse` are those of the final posterior mean of the target, against its true value.

    Under drift a trial's true value is the average over the participants it enrolled, and `truth` is that
    of a trial that runs to its end. `shares` is the arm's share of each of the result's `periods`, among
    trials still recruiting; None where none was. An arm `works` if its win would be no false finding.
    With subgroups, it works, wins or is dropped if that is so in any of them.
    """

    participants: Distribution
    shares: list[float | None]


class LookStop(Struct, frozen=True):
    """The trials that verdicts end at this interim look (from 1) or before the next.

    `prob_stop` is the chance of ending there, and `prob_win` that of ending there with a win. `mean_participants` is
    the size of those trials.
    """

    look: int
    mean_participants: float
    prob_stop: float
    prob_stop_se: float
    prob_win: float


class RuleResult(Struct, frozen=True):
    """The chance that a stopping rule gives its verdict: on any arm, and on each."""

    when: str
    then: str
    target: str
    prob: float
    prob_se: float
    arms: dict[str, float]


class Total(Struct, frozen=True):
    """The sum of an outcome's counted values in a trial: for a binary one, the number of events."""

    mean: float
    mean_se: float
    mean_counted: float


class Result(Struct, frozen=True):
    """One design under one scenario.

    `prob_imbalance` is the chance that a truly worse arm gets more participants than every truly best arm,
    by over a tenth of the trial; None if the arms are all alike. `periods` are the last participants of
    successive stretches of recruitment. `mean_days` runs to the last randomization, where accrual is given.
    `power` is the chance that an arm that works wins, and None if none works. `prob_false_win` is the chance
    that any other arm does.
    """

    design: str
    design_hash: str
    title: str
    scenario: str
    target: str
    reps: int
    mean_participants: float
    mean_participants_se: float
    participants: Distribution
    prob_win: float
    prob_win_se: float
    power: float | None
    power_se: float | None
    prob_false_win: float
    prob_false_win_se: float
    prob_stopped_early: float
    prob_stopped_early_se: float
    prob_no_verdict: float
    prob_no_verdict_se: float
    prob_imbalance: float | None
    prob_imbalance_se: float | None
    mean_days: float | None
    mean_days_se: float | None
    failed_looks: int
    arms: dict[str, ArmResult]
    rules: list[RuleResult]
    outcomes: dict[str, Total]
    periods: list[int]
    looks: list[LookStop]
    subgroups: dict[str, dict[str, SubgroupArm]]


def accuracy_in_words(exact: bool) -> str:
    if exact:
        return "Every probability was found to a live trial's accuracy."
    return "Probabilities were found to a simulation's accuracy; --exact gives a live trial's."


class Simulation(Struct, frozen=True):
    """A result for each design and scenario, by design. The seed and versions reproduce them."""

    seed: int
    versions: dict[str, str]
    results: list[Result]
    exact: bool = False
    """Whether every probability was found to a live trial's accuracy."""
