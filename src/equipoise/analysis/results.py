"""What an analysis found. Where a method does not apply, its numbers are None and `why_not` says why."""

from msgspec import Struct

from equipoise.trial.state.trial_state import Phase
from equipoise.trial.views.contrasts import Contrast as PosteriorContrast
from equipoise.trial.views.status import VerdictReport
from equipoise.trial.views.summary import ArmSummary

LEVEL = 0.95


class Estimate(Struct, frozen=True):
    """Adaptively weighted AIPW, with a 95% confidence interval, from the `outcomes` of drawn participants.

    The interval is `widened` where a verdict ended its data early, so that it holds whichever look that was.
    """

    outcomes: int
    estimate: float | None = None
    standard_error: float | None = None
    interval: tuple[float, float] | None = None
    widened: bool = False
    why_not: str | None = None


class StandardEstimate(Struct, frozen=True):
    """An estimate with its 95% confidence interval. A ratio or an upper limit of None is infinite or undefined."""

    name: str
    method: str
    estimate: float | None
    interval: tuple[float, float | None] | None


class StandardTest(Struct, frozen=True):
    """One-sided p-values for a `higher` and a `lower` rate, mean or time. `p_value` is twice the smaller.

    They are nominal: they make no allowance for interim looks.
    """

    method: str
    p_value: float
    higher: float
    lower: float

    @classmethod
    def of(cls, method: str, higher: float, lower: float) -> "StandardTest":
        higher, lower = min(float(higher), 1.0), min(float(lower), 1.0)
        return cls(method, min(2 * higher, 2 * lower, 1.0), higher, lower)


class Standard(Struct, frozen=True):
    """The standard analysis of one arm, or of one against another. It is given only if the trial never adapted."""

    outcomes: int
    estimates: list[StandardEstimate] = []
    test: StandardTest | None = None
    events: int | None = None
    widened: bool = False
    why_not: str | None = None


class PValues(Struct, frozen=True):
    """One-sided p-values for the arm being `better` and for its being `worse`. They allow for interim looks."""

    better: float
    worse: float
    method: str


class ArmAnalysis(Struct, frozen=True, kw_only=True):
    """One arm's results.

    `prob_best` compares every arm that was tried. `prob_best_of_open` compares those that were open at the end, if
    there were two or more.
    """

    open: bool
    won: bool
    posterior: ArmSummary
    prob_best: float | None
    prob_best_of_open: float | None
    aipw: Estimate
    standard: Standard | None


class Contrast(Struct, frozen=True, kw_only=True):
    """Compares `arm` with `versus` on the target's own scale, among participants who could have had either.

    `prob_better` is the posterior probability that `arm` beats `versus`, in the target's direction.
    """

    arm: str
    versus: str
    prob_better: float | None
    posterior: PosteriorContrast
    p_values: PValues | None
    aipw: Estimate
    standard: Standard | None


class SubgroupAnalysis(Struct, frozen=True):
    arms: dict[str, ArmAnalysis]
    contrasts: list[Contrast]


class RandomizationTest(Struct, frozen=True):
    """The test of the null that no arm differs from any other.

    `as_extreme` of the `reps` re-runs were at least as extreme as the trial. `statistic` is the chi-square between
    arms, over the `outcomes` of drawn participants. If the p-value is `doubled`, only re-runs on the trial's own side
    of the control were counted. `stopped_at` is the event whose verdict ended recruitment early. The p-value rests on
    the `assumptions`.
    """

    reps: int
    seed: int
    p_value: float | None = None
    monte_carlo_error: float | None = None
    as_extreme: int | None = None
    doubled: bool = False
    statistic: float | None = None
    outcomes: int | None = None
    stopped_at: int | None = None
    assumptions: list[str] = []
    why_not: str | None = None


class ArmFlow(Struct, kw_only=True):
    """One arm of the CONSORT flow. Those `allocated` are `analysed`, `missing`, or still `in_follow_up`.

    Whoever was `withdrawn` or randomized `in_error` is analysed as randomized. The `imputed` are among the analysed:
    their outcome is missing, and the design gives it a value.
    """

    allocated: int = 0
    imported: int = 0
    by_hand: int = 0
    withdrawn: int = 0
    in_error: int = 0
    unblinded: int = 0
    in_follow_up: int = 0
    missing: int = 0
    analysed: int = 0
    imputed: int = 0


class Flow(Struct, frozen=True):
    """Of those `randomized`, all but the `duplicates` are allocated to an arm."""

    randomized: int
    duplicates: int
    arms: dict[str, ArmFlow]


class Analysis(Struct, frozen=True, kw_only=True):
    """The analysis of the log's first `events`, of which the last has the hash `head`.

    It is `provisional` until the trial is closed. The trial `adapted` if outcomes ever shaped a draw's weights.
    `parameter` says in words what an arm's estimate is.
    """

    trial: str
    title: str
    events: int
    head: str
    phase: Phase
    provisional: bool
    participants: int
    drawn: int
    adapted: bool
    target: str
    parameter: str
    better: str
    flow: Flow
    arms: dict[str, ArmAnalysis]
    contrasts: list[Contrast]
    subgroup_factor: str | None
    subgroups: dict[str, SubgroupAnalysis]
    randomization_test: RandomizationTest
    verdicts: list[VerdictReport]
    notes: list[str]
    design_in_words: dict[str, list[str]]
    versions: dict[str, str]
