"""What a signature would cause. Each preview runs the real command on a copy of the state, and stores nothing."""

from collections.abc import Sequence

from equipoise.design import Design, checked_design
from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.history_order import checking_periods
from equipoise.service.permissions import Action
from equipoise.trial.commands import steering
from equipoise.trial.commands.running import Command
from equipoise.trial.views.consequences import Consequences, consequences, rehearse

REASON = "Preview"


def preview_decision(trial: TrialContext, verdict: int, accept: bool) -> Consequences:
    return _preview(
        trial, Action.DECIDE, "a decision", lambda state, _: steering.decide(state, verdict, REASON, accepted=accept)
    )


def preview_end_recruitment(trial: TrialContext) -> Consequences:
    return _preview(
        trial, Action.END_RECRUITMENT, "ending recruitment", lambda state, _: steering.end_recruitment(state, REASON)
    )


def preview_close(trial: TrialContext) -> Consequences:
    """What closing the trial would cause. This runs the final look, and so shows its verdicts."""
    return _preview(trial, Action.CLOSE, "closing", lambda state, now: steering.close(state, now, REASON))


def closing_concerns(trial: TrialContext) -> list[str]:
    """What closing now would leave undone. If there is anything, closing needs a reason."""
    trial.require(Action.CLOSE)
    with trial.log.current() as state:
        concerns = steering.closing_concerns(state, trial.log.clock())
    trial.log_read("preview of closing")
    return concerns


def preview_amendment(
    trial: TrialContext,
    design: Design | None = None,
    close_arms: Sequence[str] = (),
    *,
    upgrade_algorithm: bool = False,
) -> Consequences:
    trial.require(Action.AMEND)
    checked = design and checked_design(design.document())
    command = checking_periods(
        checked,
        lambda state, _: steering.amend(state, checked, close_arms, REASON, {}, upgrade_algorithm=upgrade_algorithm),
    )
    return _preview(trial, Action.AMEND, "an amendment", command)


def _preview(trial: TrialContext, action: Action, what: str, command: Command) -> Consequences:
    trial.require(action)
    before = trial.log.copy_of_state()
    found = consequences(before, rehearse(before, trial.log.clock(), command))
    trial.log_read(f"preview of {what}")
    return found
