"""An installation: its home folder, its database and its trials."""

import os
import pwd
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Self

from equipoise.design import Design, checked_design
from equipoise.errors import Conflict, NotFound, Refused
from equipoise.files import write_whole
from equipoise.ledger import schema
from equipoise.ledger.store import Ledger
from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.oversight import Documents, document_hashes
from equipoise.service.permissions import Action, Caller
from equipoise.service.settings_template import TEMPLATE
from equipoise.service.store.clock import Clock, SystemClock, require_steady
from equipoise.service.store.key_file import KeyFile
from equipoise.service.store.trial_log import TrialLog
from equipoise.service.trial import Trial
from equipoise.trial.commands import steering
from equipoise.trial.state.projection import stream_of
from equipoise.trial.text import clean_reason

if TYPE_CHECKING:
    from equipoise.service.nightly import NightlyRun

DEFAULT_HOME = "equipoise-home"


class Home:
    """An open installation. Whoever opens it acts as the operating-system user, and may do anything, unblinded."""

    def __init__(self, path: Path, database_url: str, clock: Clock | None, interface: str) -> None:
        self.path = path
        self.clock: Clock = (lambda: clock().astimezone(UTC)) if clock else SystemClock()
        self.ledger = Ledger(database_url)
        self.keys = KeyFile(path / "key")
        user, full_name = _os_user()
        self.owner = Caller(user, interface, None, signer=full_name or user)
        self._logs: dict[str, TrialLog] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Log any unblinding or look-up that still waits, if that is possible by now, and close the database."""
        for log in list(self._logs.values()):
            with suppress(Refused):
                log.log_late_records()
        self.ledger.close()

    def trial_ids(self, caller: Caller | None = None) -> list[str]:
        """The ids of the trials that the caller may see."""
        prefix = stream_of("")
        ids = (stream.removeprefix(prefix) for stream in self.ledger.streams(prefix))
        return [trial for trial in ids if (caller or self.owner).may(Action.SEE_TRIAL, trial)]

    def trial(self, trial: str, caller: Caller | None = None) -> Trial:
        """One trial, as the `caller` may use it. By default the caller is the home folder's user."""
        caller = caller or self.owner
        caller.require(Action.SEE_TRIAL, trial)
        return Trial(TrialContext(self.log(trial), caller, self.keys, self.checkpoint_folder(trial)))

    def start_trial(self, design: Design, documents: Documents = (), caller: Caller | None = None) -> Trial:
        """Log the design, the hashes of the `documents`, and the commitment to every ticket."""
        caller = caller or self.owner
        caller.require(Action.START, design.id)
        design = checked_design(design.document())
        if any(other != design.id and other.lower() == design.id.lower() for other in self.trial_ids()):
            raise Conflict(f"Another trial's id differs from {design.id} only in letter case.", field="id")
        started = steering.start(design, self.keys.keyring(), document_hashes(documents))
        self._new_log(design.id).start(caller, started)
        return self.trial(design.id, caller)

    def rotate_key(self, reason: str) -> list[str]:
        """Add a key, and move each trial to it under the old key's signature. Returns the trials that moved."""
        clean_reason(reason)
        self.keys.keyring()
        self.keys.add_key()
        return [trial for trial in self.trial_ids() if self.trial(trial).change_key(reason).changes]

    def check_writable(self) -> None:
        """Raise Unavailable unless a trial could store an event now."""
        require_steady(self.clock)
        self.ledger.check_writable()
        for log in list(self._logs.values()):
            log.check_head_note()

    def nightly(self) -> "NightlyRun":
        """Run the nightly check now, under this home's clock, even if today's has been run."""
        from equipoise.service.nightly import run_nightly

        run = run_nightly(self, force=True)
        assert run is not None
        return run

    def log(self, trial: str) -> TrialLog:
        """A trial's log, for the installation's own jobs. It checks no roles."""
        if trial not in self._logs:
            if trial not in (known := self.trial_ids()):
                raise NotFound(f"There is no trial {trial!r:.70}." + _hint(trial, known), field="trial")
            self._logs.setdefault(trial, self._new_log(trial))
        return self._logs[trial]

    def checkpoint_folder(self, trial: str) -> Path:
        return self.path / "checkpoints" / trial

    def _new_log(self, trial: str) -> TrialLog:
        return TrialLog(trial, self.ledger, self.path, self.clock)


def open_home(
    path: str | Path | None = None,
    *,
    database_url: str | None = None,
    clock: Clock | None = None,
    create: bool = True,
    interface: str = "python",
) -> Home:
    """Open a home, by default $EQUIPOISE_HOME or ./equipoise-home. With `create`, a new one is set up first."""
    folder = home_folder(path)
    if not (folder / "heads").is_dir():
        # A node may begin as no more than a copy of the key, or a restored database.
        if not (create or (folder / "key").exists() or (folder / "ledger.db").exists()):
            raise NotFound(f"There is no home at {folder}. Run `equipoise init`, or give --home.", code="no_home")
        init_home(folder, database_url=database_url)
    home = Home(folder, url_for(folder, database_url), clock, interface)
    try:
        schema.require_current(home.ledger)
    except Refused:
        home.close()
        raise
    return home


def init_home(path: str | Path | None = None, *, database_url: str | None = None) -> Path:
    """Create whichever parts of a home are missing. An older schema is left for `upgrade_database`.

    No key is made if the database has trials, since it must then be copied from another node.
    """
    folder = home_folder(path)
    url = url_for(folder, database_url)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with Ledger(url) as ledger:
            if schema.is_absent(ledger):
                schema.upgrade(url)
            if not ledger.streams(stream_of("")):
                KeyFile(folder / "key").create()
        write_whole(folder / "settings.toml", TEMPLATE.encode(), replace=False)
        for inner in ("checkpoints", "heads"):
            (folder / inner).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise Refused(f"Cannot set up a home at {folder}: {error.strerror}.", code="cannot_write") from None
    return folder


def upgrade_database(path: str | Path | None = None, *, database_url: str | None = None) -> None:
    schema.upgrade(url_for(home_folder(path), database_url))


def home_folder(path: str | Path | None) -> Path:
    return Path(path or os.environ.get("EQUIPOISE_HOME") or DEFAULT_HOME).absolute()


def url_for(folder: Path, database_url: str | None) -> str:
    return database_url or os.environ.get("EQUIPOISE_DATABASE_URL") or f"sqlite:///{folder / 'ledger.db'}"


def _os_user() -> tuple[str, str]:
    """The user's name and full name. They come from the account database, since anyone can set $USER."""
    try:
        account = pwd.getpwuid(os.getuid())
    except KeyError:
        return f"uid-{os.getuid()}", ""
    return account.pw_name, account.pw_gecos.partition(",")[0].strip()


def _hint(trial: str, known: Iterable[str]) -> str:
    """Suggest any trial whose id differs from the given one only in letter case or surrounding spaces."""
    return "".join(f" Did you mean {other}?" for other in known if other.lower() == trial.strip().lower())
