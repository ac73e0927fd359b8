"""Reading the files in a ZIP archive that anyone may have made, in bounded memory and time."""

import io
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from equipoise.audit.bundle_format import MANIFEST
from equipoise.errors import NotFound, Refused, TooLarge

MB = 2**20
MOST_EXPANSION = 50
"""How many times the archive's size a large file may unpack to. Real draws pack to about half their size."""

SYSTEM_FILES = ("__MACOSX/", ".DS_Store", "Thumbs.db", "desktop.ini")
"""What macOS and Windows add to a folder that is packed again."""


class Archive:
    """A bundle's files. `names` are relative to the manifest's folder, since packing it again adds a prefix."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise NotFound(f"There is no file {path}." + " Pack the folder as a ZIP file." * self.path.is_dir())
        with self._reading():
            self._size = self.path.stat().st_size
            self._zip = ZipFile(path)
        try:
            self.names = self._members()
        except Refused:
            self.close()
            raise

    def close(self) -> None:
        self._zip.close()

    def whole(self, name: str, limit: int) -> bytes:
        """The file's content, less any byte-order mark or last line end that an editor may have added."""
        size = self.names[name].file_size
        if size > limit or size > max(16 * MB, MOST_EXPANSION * self._size):
            raise TooLarge(f"{name} in {self.path} unpacks to {size / MB:,.0f} MB, which no real bundle's does.")
        with self._open(name) as file:
            return file.read(size + 1).strip()

    def lines(self, name: str, longest: int) -> Iterator[bytes]:
        """The lines that are not blank. A file that is absent has no lines."""
        if name not in self.names:
            return
        with self._open(name) as file:
            # Each real line holds a hash, whose 32 bytes no compression can shrink.
            for _ in range(1000 + self._size // 8):
                line = file.readline(longest + 1)
                if not line:
                    return
                if len(line) > longest:
                    raise TooLarge(f"{name} in {self.path} has a line of over {longest:,} bytes.")
                if not line.isspace():
                    yield line
        raise TooLarge(f"{name} in {self.path} unpacks to more lines than a real bundle of its size can hold.")

    @contextmanager
    def _open(self, name: str) -> Iterator[IO[bytes]]:
        member = self.names[name]
        # Other methods unpack a whole block at once, however large.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) or member.flag_bits & 1:
            raise Refused(f"{self.path} has a password, or unusual compression. Pack it again as a plain ZIP file.")
        with self._reading(), io.BufferedReader(self._zip.open(member), MB // 4) as file:  # type: ignore[type-var]
            if file.peek().startswith(BOM_UTF8):
                file.read(len(BOM_UTF8))
            yield file

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError, OverflowError) as error:
            raise Refused(
                f"{self.path} cannot be read as a bundle ({error}). It is not one, or was damaged or cut short "
                "on its way: ask for it again."
            ) from None

    def _members(self) -> dict[str, ZipInfo]:
        named = [(member.filename.replace("\\", "/"), member) for member in self._zip.infolist()]
        files = [
            (name, member)
            for name, member in named
            if not (name.endswith(("/", *SYSTEM_FILES)) or name.startswith(SYSTEM_FILES) or "/._" in f"/{name}")
        ]
        folders = [name.removesuffix(MANIFEST) for name, _ in files if name.rpartition("/")[2] == MANIFEST]
        if len(folders) != 1:
            raise Refused(f"{self.path} is not a bundle: it must hold one {MANIFEST}, and has {len(folders)}.")
        members = {name.removeprefix(folders[0]): member for name, member in files}
        if len({name.casefold() for name in members}) < len(files):
            raise Refused(f"{self.path} holds two files of the same name, so it can be read in two ways.")
        return members
