"""Backups: a consistent copy of a live database in one SQLite file, and the way back from it."""

from pathlib import Path

from equipoise.errors import Conflict, NotFound, Refused
from equipoise.ledger import schema
from equipoise.ledger.copying import copy
from equipoise.ledger.envelope import encode, new_event
from equipoise.ledger.store import Ledger
from equipoise.service.accounts.recovery import mark_backup
from equipoise.service.home import Home
from equipoise.trial.commands.recovery import backup_halt
from equipoise.trial.state.projection import stream_of


def backup(home: Home, path: str | Path) -> Path:
    """Copy the database to a new file. Every trial in the copy is halted until `trial recover`.

    The copy holds unblinded data and password hashes, and not the key.
    """
    target = Path(path).absolute()
    partial = target.with_name(f".{target.name}.partial")
    if target.exists():
        raise Conflict(f"{target} exists. A backup never overwrites a file.", code="exists", field="path")
    if not target.parent.is_dir():
        raise NotFound(f"There is no folder {target.parent}.", field="path")
    url, now = f"sqlite:///{partial}", home.clock()
    halt = encode(new_event(now, home.owner.actor(None, now), backup_halt()))
    try:
        partial.unlink(missing_ok=True)
        schema.upgrade(url)
        with Ledger(url) as ledger:
            copy(home.ledger, ledger)
            for stream in ledger.streams(stream_of("")):
                with ledger.writing(stream) as transaction:
                    transaction.append(transaction.head, [halt])
            mark_backup(ledger, home.owner, now)
        partial.rename(target)
    except OSError as error:
        raise Refused(f"Cannot write {target}: {error.strerror}.", code="cannot_write", field="path") from None
    finally:
        if partial.exists():
            partial.unlink()
    return target


def restore(path: str | Path, database_url: str) -> None:
    """Copy a backup into an empty database of either kind. An older backup is then left to `db upgrade`."""
    if not Path(path).is_file():
        raise NotFound(f"There is no backup {path}.", field="path")
    with Ledger(f"sqlite:///{Path(path).absolute()}") as source, Ledger(database_url) as target:
        if schema.is_absent(target):
            schema.upgrade(database_url, schema.revision_of(source))
        copy(source, target)
