"""What an analysis found. Where a method does not apply, its numbers are None and `why_not` says why."""

from msgspec import Struct

from equipoise.trial.state.trial_state import Phase
from equipoise.trial.views.status import VerdictReport
from equipoise.trial.views.summary import ArmSummary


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


class ArmAnalysis(Struct, frozen=True):
    """`prob_best` runs over the arms that were open at the end, and is None for the others."""

    open: bool
    won: bool
    posterior: ArmSummary
    prob_best: float | None
    aipw: Estimate


class Contrast(Struct, frozen=True):
    """`arm` minus `versus` on the target's own scale, among participants who could have had either.

    `prob_better` is the posterior probability that `arm` beats `versus`, in the target's direction.
    """

    arm: str
    versus: str
    prob_better: float | None
    aipw: Estimate


class RandomizationTest(Struct, frozen=True):
    """Of the null that no arm differs from any other. `as_extreme` of the `reps` re-runs rank with the trial or above.

    `statistic` is the chi-square between arms, over the `outcomes` of drawn participants. `stopped_at` is the
    event whose verdict ended the test's trial early. The p-value rests on the `assumptions`.
    """

    reps: int
    seed: int
    p_value: float | None = None
    monte_carlo_error: float | None = None
    as_extreme: int | None = None
    statistic: float | None = None
    outcomes: int | None = None
    stopped_at: int | None = None
    assumptions: list[str] = []
    why_not: str | None = None


class Analysis(Struct, frozen=True):
    """Of the log's first `events`, whose last has the hash `head`. `provisional` until the trial is closed."""

    trial: str
    title: str
    events: int
    head: str
    phase: Phase
    provisional: bool
    participants: int
    drawn: int
    target: str
    better: str
    arms: dict[str, ArmAnalysis]
    contrasts: list[Contrast]
    randomization_test: RandomizationTest
    verdicts: list[VerdictReport]
    notes: list[str]
    versions: dict[str, str]
