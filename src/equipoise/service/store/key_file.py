"""The installation's key: a file that only its owner can read, and that never enters the database."""

import secrets
from pathlib import Path

from equipoise.errors import CannotRandomize
from equipoise.files import write_whole
from equipoise.trial.keyring import Keyring

KEY_BYTES = 32


class KeyFile:
    """The file has one key on each line, in hex. A rotation adds a line, and the last line is the current key."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._read: tuple[tuple[int, int, int], Keyring] | None = None

    def keyring(self) -> Keyring:
        """The keys. The file is read again whenever it has changed, so that a running daemon needs no restart."""
        try:
            stat = self.path.stat()
            version = stat.st_ino, stat.st_ctime_ns, stat.st_size
            if self._read is None or self._read[0] != version:
                keys = [bytes.fromhex(line) for line in self.path.read_text(encoding="ascii").split()]
                if not keys or any(len(key) != KEY_BYTES for key in keys):
                    raise ValueError
                self._read = version, Keyring(keys)
        except (OSError, ValueError):
            raise CannotRandomize(
                f"The key {self.path} is missing, unreadable or damaged. Put it back from its backup or from "
                "another node, or, if it is lost, remove what is left and run `equipoise trial rekey`."
            ) from None
        return self._read[1]

    def add_key(self) -> None:
        write_whole(self.path, self._with_new_key(self.keyring().keys if self.path.exists() else ()))

    def create(self) -> None:
        """Make the file unless it exists. If several processes set up one home at once, the first makes the key."""
        write_whole(self.path, self._with_new_key(()), replace=False)

    @staticmethod
    def _with_new_key(keys: tuple[bytes, ...]) -> bytes:
        return "".join(f"{key.hex()}\n" for key in (*keys, secrets.token_bytes(KEY_BYTES))).encode()
