"""The evidence of a trial: audits, reports, bundles and tables. Each is an unblinded read, and holds no lock."""

from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path
from typing import IO

from equipoise.audit.bundle import examine
from equipoise.audit.bundle_format import write_bundle
from equipoise.audit.export import Exported, write_csv
from equipoise.audit.log import Log, stored_log
from equipoise.audit.seals import Anchors
from equipoise.audit.verify import Audit
from equipoise.errors import Refused
from equipoise.files import output_file
from equipoise.service.operations.context import TrialContext
from equipoise.service.permissions import Action
from equipoise.service.store.checkpoints import kept_checkpoints, take_checkpoint

Destination = str | Path | IO[bytes]


def open_log(trial: TrialContext, purpose: str, as_of: int | None = None) -> Log:
    """The events up to the present head or `as_of`, for a report, an export or an analysis."""
    trial.require(Action.READ_UNBLINDED)
    # Checkpoints first: one that is signed meanwhile would cover more than was read.
    checkpoints, refusals = kept_checkpoints(trial.checkpoints)
    length = trial.log.ledger.head(trial.log.stream).seq if as_of is None else trial.existing_seq(as_of)
    trial.log_read(purpose)
    earlier = [checkpoint for checkpoint in checkpoints if as_of is None or checkpoint.length <= as_of]
    return stored_log(trial.log.ledger, trial.id, length, earlier, [f"{why} It was left out." for why in refusals])


def audit(trial: TrialContext, anchors: Anchors | None = None) -> Audit:
    """From a cold start, against the home's checkpoints and any `anchors` that the inspector brings."""
    return examine(open_log(trial, "audit"), anchors).audit


def audit_report(trial: TrialContext, anchors: Anchors | None = None) -> tuple[Audit, str]:
    """The audit, and its report in HTML."""
    from equipoise.reports import audit as reports

    return reports.audit_report(open_log(trial, "audit report"), anchors, trial.log.clock())


def export_bundle(trial: TrialContext, file: Destination, as_of: int | None = None) -> Exported:
    """The present head is signed first, if this home can sign it, so that a checkpoint covers every event."""
    trial.require(Action.EXPORT)
    notes = []
    with _opened(file) as opened:
        if as_of is None:
            try:
                take_checkpoint(trial.log, trial.keys.keyring(), trial.checkpoints)
            except Refused as refusal:
                notes.append(f"No fresh checkpoint was signed. {refusal}")
        log = open_log(trial, "bundle export", as_of)
        made = write_bundle(log, opened)
    notes += log.notes
    return Exported(trial=trial.id, events=made.events, head=made.head, checkpoints=made.checkpoints, notes=notes)


def export_csv(trial: TrialContext, file: Destination, as_of: int | None = None) -> Exported:
    """A row for each participant, now or just after the event `as_of`."""
    trial.require(Action.EXPORT)
    with _opened(file) as opened:
        return write_csv(open_log(trial, "CSV export", as_of), opened)


def export_stan(
    trial: TrialContext, folder: str | Path, as_of: int | None = None, target: str | None = None
) -> Exported:
    """Write a regression as `model.stan` and `data.json`, on the outcomes that count now or at the event `as_of`.

    `target` names the outcome, and is by default the allocation's. A look's seq gives the data that the look used.
    """
    from equipoise.audit.stan import stan_export

    trial.require(Action.EXPORT)
    files, exported = stan_export(open_log(trial, "Stan export", as_of), None if as_of else trial.log.clock(), target)
    try:
        Path(folder).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise Refused(f"Cannot make the folder {folder}: {error.strerror}.", field="folder") from None
    for name, text in files.items():
        with output_file(Path(folder) / name) as file:
            file.write(text.encode())
    return exported


def _opened(file: Destination) -> AbstractContextManager[IO[bytes]]:
    return output_file(file) if isinstance(file, str | PathLike) else nullcontext(file)
