"""A trial's state at some of its events, kept as files in the home folder.

A file is a pickle, so it is loaded only if it carries this home's own HMAC. The HMAC also covers Equipoise's source,
so a state that other code built is never used.
"""

import copyreg
import gc
import gzip
import hmac
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import equipoise
from equipoise.errors import Refused
from equipoise.files import write_whole
from equipoise.ledger.store import Ledger
from equipoise.service.store.key_file import KeyFile
from equipoise.trial.state.look_cache import LookCache
from equipoise.trial.state.projection import Projection

MAC_BYTES = 32


class StoredState(NamedTuple):
    """One snapshot, with the fingerprint of the stored events that it was made from."""

    projection: Projection
    fingerprint: bytes


class SnapshotFiles:
    """The files may be deleted at any time. None is written if the home lacks its key or its disk is full."""

    def __init__(self, folder: Path, keys: KeyFile, ledger: Ledger) -> None:
        self._folder, self._keys, self._ledger = folder, keys, ledger

    def seqs(self) -> list[int]:
        """The events at which there is a snapshot, in order."""
        with suppress(OSError, Refused, ValueError):
            if self._folder.is_dir():
                return sorted(int(path.stem) for path in self._folder.glob(f"*.{self._suffix()}"))
        return []

    def save(self, projection: Projection, fingerprint: bytes) -> bool:
        """Returns whether the file could be written."""
        content = BytesIO()
        with gzip.open(content, "wb", compresslevel=1) as file:
            pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
            pickler.dispatch_table = copyreg.dispatch_table | {
                Ledger: lambda _: (Ledger, ()),
                LookCache: lambda cache: (LookCache, (cache.design, self._ledger.upload)),  # stored empty
            }
            pickler.dump(StoredState(projection, fingerprint))
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_whole(self._path(projection.head.seq), self._mac(content.getvalue()) + content.getvalue())
        except (OSError, Refused):
            return False
        return True

    def load(self, seq: int) -> StoredState | None:
        try:
            stored = self._path(seq).read_bytes()
            if not hmac.compare_digest(stored[:MAC_BYTES], self._mac(content := stored[MAC_BYTES:])):
                return None
        except (OSError, Refused):
            return None
        with gzip.open(BytesIO(content)) as file, _collection_paused():
            snapshot: StoredState = _Unpickler(file, self._ledger).load()
        return snapshot

    def keep_only(self, seqs: list[int]) -> None:
        """Delete the rest, including those of another key or release."""
        with suppress(OSError, Refused):
            for path in set(self._folder.glob("[!.]*")) - set(map(self._path, seqs)):
                path.unlink()

    def _path(self, seq: int) -> Path:
        return self._folder / f"{seq}.{self._suffix()}"

    def _suffix(self) -> str:
        return self._mac(b"").hex()[:12]

    def _mac(self, content: bytes) -> bytes:
        secret = hmac.digest(self._keys.keyring().keys[-1], b"snapshot" + _source_digest(), "sha256")
        return hmac.digest(secret, content, "sha256")


class _Unpickler(pickle.Unpickler):
    """A state reads its uploads through a ledger. That is not stored: this process's own takes its place."""

    def __init__(self, file: gzip.GzipFile, ledger: Ledger) -> None:
        super().__init__(file)
        self._ledger = ledger

    def find_class(self, module: str, name: str) -> Any:
        found, ledger = super().find_class(module, name), self._ledger
        # A function that referred to `self` would keep all that was loaded in a reference cycle.
        return (lambda: ledger) if found is Ledger else found


@contextmanager
def _collection_paused() -> Iterator[None]:
    """Loading makes no garbage, but the collector would spend three quarters of the time searching for some."""
    if was_enabled := gc.isenabled():  # if another thread has paused it, that thread alone starts it again
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _source_digest() -> bytes:
    sources = sorted(Path(equipoise.__file__).parent.rglob("*.py"))
    return sha256(b"".join(path.read_bytes() for path in sources)).digest()
