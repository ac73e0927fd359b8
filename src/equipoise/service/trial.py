"""`Trial`, the public interface to one trial. Each method is a function in `operations/`."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from equipoise.service.operations import (
    analysing,
    browsing,
    evidence,
    importing,
    oversight,
    pharmacy,
    previews,
    randomizing,
    reading,
    records,
    recovery,
    results,
    unblinding,
    uploading,
)
from equipoise.service.operations.context import TrialContext, TrialRevision

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _method(
    operation: Callable[Concatenate[TrialContext, Arguments], Result],
) -> Callable[Concatenate["Trial", Arguments], Result]:
    """Make a method that calls the operation with the trial's context. It keeps the signature and the docstring."""

    @wraps(operation)
    def method(trial: "Trial", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return operation(trial._context, *args, **kwargs)

    return method


class Trial:
    """Everything that one caller can do to one trial. Each method checks that caller's roles."""

    def __init__(self, context: TrialContext) -> None:
        self._context = context
        self.id, self.caller = context.id, context.caller

    def expecting(self, revision: TrialRevision) -> "Trial":
        """The same trial, but its writes are refused if its phase, halts or verdicts have changed since `revision`."""
        return Trial(replace(self._context, expected=revision))

    may = _method(TrialContext.may)
    log_read = _method(TrialContext.log_read)
    revision = _method(TrialContext.revision)

    randomize = _method(randomizing.randomize)
    enrol = _method(randomizing.enrol)
    assignment = _method(randomizing.assignment)
    enter_manual = _method(randomizing.enter_manual)

    record_outcomes = _method(records.record_outcomes)
    declare_missing = _method(records.declare_missing)
    retract_outcomes = _method(records.retract_outcomes)
    record_covariates = _method(records.record_covariates)
    withdraw = _method(records.withdraw)
    mark_in_error = _method(records.mark_in_error)
    mark_duplicate = _method(records.mark_duplicate)
    lift_flag = _method(records.lift_flag)
    correct_strata = _method(records.correct_strata)

    overview = _method(reading.overview)
    progress = _method(reading.progress)
    already_sent = _method(reading.already_sent)
    participant = _method(reading.participant)
    participants = _method(reading.participants)
    find_participants = _method(reading.find_participants)
    participant_history = _method(reading.participant_history)

    unblind = _method(unblinding.unblind)
    find_for_unblinding = _method(unblinding.find_for_unblinding)
    unblind_for_safety = _method(unblinding.unblind_for_safety)
    site_arms = _method(unblinding.site_arms)

    look_up = _method(pharmacy.look_up)
    arms = _method(pharmacy.arms)
    kit_stock = _method(pharmacy.kit_stock)
    stock_warnings = _method(pharmacy.stock_warnings)
    count_kits = _method(pharmacy.count_kits)
    retire_kits = _method(pharmacy.retire_kits)
    replace_kit = _method(pharmacy.replace_kit)

    import_history = _method(importing.import_history)
    import_outcomes = _method(importing.import_outcomes)
    import_kits = _method(importing.import_kits)
    import_draws = _method(uploading.import_draws)

    add_site = _method(oversight.add_site)
    set_site_zone = _method(oversight.set_site_zone)
    suspend_site = _method(oversight.suspend_site)
    reinstate_site = _method(oversight.reinstate_site)
    pause = _method(oversight.pause)
    resume = _method(oversight.resume)
    end_recruitment = _method(oversight.end_recruitment)
    amend = _method(oversight.amend)
    look = _method(oversight.look)
    decide = _method(oversight.decide)
    close = _method(oversight.close)
    correct_times = _method(oversight.correct_times)
    reopen = _method(oversight.reopen)

    preview_amendment = _method(previews.preview_amendment)
    preview_decision = _method(previews.preview_decision)
    preview_end_recruitment = _method(previews.preview_end_recruitment)
    preview_close = _method(previews.preview_close)
    closing_concerns = _method(previews.closing_concerns)

    design = _method(results.design)
    status = _method(results.status)
    verdicts = _method(results.verdicts)
    rule_history = _method(results.rule_history)
    status_with_history = _method(results.status_with_history)
    replay = _method(results.replay)
    replay_corrected = _method(results.replay_corrected)

    analyze = _method(analysing.analyze)

    events = _method(browsing.events)
    weights_over_time = _method(browsing.weights_over_time)

    open_log = _method(evidence.open_log)
    audit = _method(evidence.audit)
    audit_report = _method(evidence.audit_report)
    export_bundle = _method(evidence.export_bundle)
    export_csv = _method(evidence.export_csv)
    export_stan = _method(evidence.export_stan)

    checkpoint = _method(recovery.checkpoint)
    recover = _method(recovery.recover)
    rekey = _method(recovery.rekey)
    change_key = _method(recovery.change_key)
