"""Signed checkpoints, written to the home folder and queued for the webhook."""

from pathlib import Path

import msgspec

from equipoise.audit.seals import read_checkpoint
from equipoise.audit.streams import covered_heads
from equipoise.errors import Conflict, Refused, Unavailable
from equipoise.files import write_whole
from equipoise.ledger.checkpoint import Checkpoint, issue
from equipoise.service.alerts import Alert, enqueue
from equipoise.service.store.trial_log import TrialLog, state_of
from equipoise.trial.keyring import Keyring


def kept_checkpoints(folder: Path) -> tuple[list[Checkpoint], list[str]]:
    """The checkpoints in a trial's folder, and a sentence about each file that is not one."""
    readable, refusals = [], []
    for path in sorted(folder.glob("*.json")):
        try:
            readable.append(read_checkpoint(path))
        except Refused as refusal:
            refusals.append(str(refusal).rstrip(".") + ".")
    return readable, refusals


def take_checkpoint(log: TrialLog, keyring: Keyring, folder: Path) -> Checkpoint:
    """Sign the heads of the trial's log, its access log, the accounts' history and the sign-ins."""
    others = covered_heads(log.ledger, log.trial)
    log.check()
    with log.projection() as projection:
        state = state_of(projection)
        if state.halts:
            raise Conflict(
                "The trial is halted, so no checkpoint can be signed. Resume or recover it first.", code="halted"
            )
        seed = keyring.signing_seed(state.public_key)
        if seed is None:
            raise Conflict(
                "This home's key is not the trial's. Put it back, or run `equipoise trial rekey`.", code="wrong_key"
            )
        checkpoint = issue(log.stream, projection.head, log.clock(), seed, others)
    path = folder / checkpoint.file_name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(path, msgspec.json.encode(checkpoint) + b"\n", replace=False)
    except OSError as error:
        message = f"The checkpoint cannot be written to the home folder: {error.strerror}."
        raise Unavailable(message, code="cannot_write") from None
    with log.ledger.writing("alerts") as transaction:
        # A log's length counts decided verdicts, so it is unblinded data.
        alert = Alert("checkpoint", "unblinded", "Keep this checkpoint.", log.trial, checkpoint=checkpoint)
        enqueue(transaction.connection, [alert], log.clock())
    return checkpoint
