"""The home folder, its database and its key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Typer

from equipoise.cli.invocation import Reason, TrialId, home_of, invocation_of, trial_of
from equipoise.cli.operations import then_alerting
from equipoise.cli.printing import GOOD, NOTE, Answer, Page
from equipoise.errors import NotFound

db = Typer(help="Upgrade the database, or restore a backup.")
key = Typer(help="Show or rotate the home's key.")


def init(context: Context) -> Answer:
    """Create a home. Any part of it that exists is left as it is."""
    from equipoise.service.home import init_home

    init_home(invocation_of(context).home)
    home = home_of(context)
    page = Page().line(f"The home {home.path} is ready.", GOOD)
    if home.keys.path.exists():
        page.paragraph(f"Keep a copy of {home.keys.path} apart from the backups. Its holder must not enrol anyone.")
    else:
        page.paragraph(f"The database has trials already: copy their key to {home.keys.path}.", NOTE)
    return Answer({"home": str(home.path)}, page)


@db.command()
def upgrade(context: Context) -> Answer:
    """Bring the database's schema up to this version's."""
    from equipoise.ledger.schema import known_revisions
    from equipoise.service.home import home_folder, upgrade_database

    folder = home_folder(invocation_of(context).home)
    if not folder.is_dir():
        raise NotFound(f"There is no home at {folder}. Run `equipoise init`, or give --home.", code="no_home")
    upgrade_database(folder)
    revision = known_revisions()[-1]
    return Answer({"revision": revision}, Page().line(f"The database's schema is current ({revision}).", GOOD))


@db.command()
def restore(context: Context, file: Annotated[Path, Argument(metavar="FILE", help="A backup.")]) -> Answer:
    """Copy a backup into the home's database, which must be empty."""
    from equipoise.service.home import home_folder, url_for
    from equipoise.service.store import backups

    folder = home_folder(invocation_of(context).home)
    if file.is_file():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    backups.restore(file, url_for(folder, None))
    page = Page().line(f"Restored {file}.", GOOD)
    page.paragraph(f"Each trial is halted until `equipoise trial recover`, which needs its key in {folder / 'key'}.")
    return Answer({"home": str(folder), "restored": str(file)}, page)


def backup(context: Context, file: Annotated[Path, Argument(metavar="FILE", help="A new file.")]) -> Answer:
    """Copy the database to one file, while it is in use."""
    from equipoise.service.store import backups

    written = backups.backup(home_of(context), file)
    page = Page().line(f"Wrote {written}.", GOOD)
    return Answer({"backup": str(written)}, page.paragraph("It holds unblinded data. It does not hold the key."))


def checkpoint(context: Context, trial: TrialId) -> Answer:
    """Sign the log's head, for someone outside to keep.

    What this prints under --json is a checkpoint file, as `audit --checkpoint` takes it.
    """
    from equipoise.ledger.signing import fingerprint

    home = home_of(context)
    signed = home.trial(trial).checkpoint()
    facts = {"Events": signed.length, "Head": signed.head, "Key fingerprint": fingerprint(signed.public_key)}
    page = Page().line(f"Signed a checkpoint of {trial}.", GOOD)
    return then_alerting(context, Answer(signed, page.fields(facts | {"Folder": home.checkpoint_folder(trial)})))


@key.command()
def show(context: Context) -> Answer:
    """Show the public key that verifies checkpoints, and its fingerprint."""
    from equipoise.ledger.signing import fingerprint

    public = home_of(context).keys.keyring().public_key
    page = Page().fields({"Public key": public, "Fingerprint": fingerprint(public)})
    return Answer({"public_key": public, "fingerprint": fingerprint(public)}, page)


@key.command()
def rotate(context: Context, reason: Reason) -> Answer:
    """Add a key, and have the old one sign each trial over to it."""
    home = home_of(context)
    moved = home.rotate_key(reason)
    return _new_key(context, "The key is rotated.", {"trials": moved}, {"Trials moved": moved})


def rekey(context: Context, trial: TrialId, reason: Reason) -> Answer:
    """Give a trial a new key and new tickets, after its key was lost or exposed."""
    stored = trial_of(context, trial).rekey(reason)
    value = {"changes": stored.changes, "receipt": stored.receipt}
    return _new_key(context, f"{trial} has a new key and a new chain of tickets.", value, {"Receipt": stored.receipt})


def _new_key(context: Context, done: str, value: Mapping[str, object], facts: Mapping[str, object]) -> Answer:
    from equipoise.ledger.signing import fingerprint

    keys = home_of(context).keys
    new = fingerprint(keys.keyring().public_key)
    page = Page().line(done, GOOD).fields({**facts, "Fingerprint": new})
    page.paragraph(f"Copy {keys.path} to every other node and to its safe place. Tell the inspector the fingerprint.")
    return Answer({**value, "fingerprint": new}, page)
