"""Writing a file whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from equipoise.errors import Refused


@contextmanager
def whole_file(path: Path, *, replace: bool = True) -> Iterator[IO[bytes]]:
    """The file appears only once it is complete and would survive a power cut. Only its owner can read it.

    With `replace=False`, a file that is already there is kept.
    """
    descriptor, draft = tempfile.mkstemp(".partial", ".equipoise-", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        with suppress(FileExistsError):
            (os.replace if replace else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_whole(path: Path, content: bytes, *, replace: bool = True) -> None:
    with whole_file(path, replace=replace) as file:
        file.write(content)


@contextmanager
def output_file(path: str | Path) -> Iterator[IO[bytes]]:
    """A file that the user named. It may be a pipe or a device, and a failure to write it is a refusal."""
    target = Path(path)
    try:
        with target.open("wb") if target.exists() and not target.is_file() else whole_file(target.resolve()) as file:
            yield file
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}.") from None
