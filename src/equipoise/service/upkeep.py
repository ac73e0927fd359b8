"""What a daemon does every few seconds, so that nothing has to wait for the next request."""

from equipoise.errors import Refused
from equipoise.service.alerts import Alert
from equipoise.service.alerts.delivery import send_directly
from equipoise.service.home import Home
from equipoise.service.store.clock import SystemClock, jump_warning
from equipoise.service.store.trial_log import TrialLog


def run_upkeep(home: Home) -> None:
    """Report a jump of the clock, log the unblindings and look-ups that wait, and take the looks that are due.

    One trial's refusal does not hold up the others. The first is raised at the end.
    """
    _report_a_jump(home)
    logs, refusals = [home.log(trial) for trial in home.trial_ids()], []
    for step in (TrialLog.log_late_records, TrialLog.keep_room_for_late_records, TrialLog.take_due_looks):
        for log in logs:
            try:
                step(log)
            except Refused as refusal:
                refusals.append(refusal)
    if refusals:
        raise refusals[0]


def _report_a_jump(home: Home) -> None:
    """Alert the operators once to a jump of the clock. The queue depends on the time, so it is bypassed."""
    if isinstance(clock := home.clock, SystemClock):
        warning = jump_warning(clock)
        if warning and not clock.jump_reported:
            send_directly(home.path, Alert("clock", "operators", warning), clock())
        clock.jump_reported = bool(warning)
