"""Operations for the operator: checkpoints, recovery after a restore, and changes of key."""

from collections.abc import Iterator
from datetime import datetime

from equipoise.intake import Reading, Source
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.importing import read_file
from equipoise.service.permissions import Action
from equipoise.service.store.checkpoints import take_checkpoint
from equipoise.service.store.pending_write import Stored
from equipoise.trial.commands import recovery
from equipoise.trial.events import TrialFact
from equipoise.trial.requests import HistoryRow, Rows
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.text import clean_reason


def checkpoint(trial: TrialContext) -> Checkpoint:
    """Sign the log's length and head, for someone outside to keep."""
    trial.require(Action.EXPORT)
    return take_checkpoint(trial.log, trial.keys.keyring(), trial.checkpoints)


def recover(
    trial: TrialContext,
    abandoned: str,
    reason: str,
    lost: Source | None = None,
    reading: Reading | None = None,
    *,
    incomplete: bool = False,
) -> Stored:
    """Lift the halt after a restore. `abandoned` is SEQ:HASH:ASSIGNMENTS, and `lost` lists the lost assignments."""
    from equipoise.intake.rows import read_history

    trial.require(Action.OPERATE)
    rows = read_file(trial, Action.OPERATE, read_history, lost, reading, None) if lost else Rows[HistoryRow]([])
    keyring = trial.keys.keyring()
    return trial.write(
        Action.OPERATE,
        lambda state, now: recovery.recover(state, now, keyring, abandoned, rows, reason, incomplete=incomplete),
    )


def rekey(trial: TrialContext, reason: str) -> Stored:
    """Give the trial a new signing key and a new chain of tickets, after the key was lost or exposed."""
    trial.require(Action.OPERATE)
    clean_reason(reason)
    with trial.log.current() as state:
        public_key = state.public_key
    if not trial.keys.path.exists():
        trial.keys.create()
    elif trial.keys.keyring().public_key == public_key:  # if not, another trial's rekey made the current key
        trial.keys.add_key()
    return change_key(trial, reason, new_chain=True)


def change_key(trial: TrialContext, reason: str, *, new_chain: bool = False) -> Stored:
    """Move the trial to the home's current key, with the old key's signature."""
    trial.require(Action.OPERATE)
    keyring = trial.keys.keyring()

    def command(state: TrialState, _: datetime) -> Iterator[TrialFact]:
        return recovery.change_key(state, keyring, reason, new_chain=new_chain)

    return trial.write(Action.OPERATE, command)
