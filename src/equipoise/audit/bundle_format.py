"""What a bundle holds, and the writing of one. docs/log-format.md is the specification."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, Annotated, Literal
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec
from msgspec import Meta, Struct

from equipoise.audit.accounts import accounts_stream
from equipoise.audit.log import Log
from equipoise.audit.reads import access_stream
from equipoise.errors import NotFound
from equipoise.ledger import signing
from equipoise.ledger.chain import Head, Record, origin
from equipoise.trial import events as ev
from equipoise.trial.state.projection import stream_of

VERSION = 2
MANIFEST, EVENTS, ACCESS, ACCOUNTS = "manifest.json", "events.jsonl", "access.jsonl", "accounts.jsonl"
CHECKPOINTS, KEYS = "checkpoints.jsonl", "keys.jsonl"

Seq = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]


class Manifest(Struct, frozen=True, forbid_unknown_fields=True):
    """The length and last hash of each stream. Version 1 had no account history."""

    format: Literal["equipoise bundle"]
    version: int
    trial: Annotated[str, Meta(max_length=64)]
    events: Seq
    head: str
    reads: Seq
    reads_head: str
    checkpoints: int
    accounts: Seq | None = None
    accounts_head: str | None = None


class Line(Struct, gc=False, forbid_unknown_fields=True):
    """The body is a JSON string, so that any JSON reader gives back the exact text that was hashed."""

    seq: Seq
    body: str
    hash: str


class Key(Struct, frozen=True, forbid_unknown_fields=True):
    """`seq` is the event that brought the key in."""

    seq: int
    public_key: str
    fingerprint: str


class Citations:
    """The keys that a log names, and the first event to cite each upload."""

    def __init__(self) -> None:
        self.keys: list[Key] = []
        self.uploads: dict[str, int] = {}

    def watch(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            seq, body, _ = record
            if seq == 1 or "KeyChanged" in body or "DrawsUploaded" in body:
                with suppress(ValueError, msgspec.DecodeError, RecursionError):  # the audit reports it
                    match ev.decode(body).data:
                        case ev.TrialStarted(public_key=key) | ev.KeyChanged(public_key=key):
                            self.keys.append(Key(seq, key, signing.fingerprint(key)))
                        case ev.DrawsUploaded(upload=digest):
                            self.uploads.setdefault(digest, seq)
            yield record


def stream_files(trial: str) -> dict[str, str]:
    """The stream that each file holds, other than the trial's own."""
    return {ACCESS: access_stream(trial), ACCOUNTS: accounts_stream(trial)}


def upload_name(digest: str) -> str:
    return f"uploads/{digest}.json"


def write_bundle(log: Log, file: IO[bytes]) -> Manifest:
    """Write in one pass, so that the file may be a pipe. A damaged log is written as it is, for the audit to find."""
    cited = Citations()
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        head = _write_stream(archive, EVENTS, stream_of(log.trial), cited.watch(log.records()))
        reads, accounts = (
            _write_stream(archive, name, stream, log.streams.get(stream, tuple)())
            for name, stream in stream_files(log.trial).items()
        )
        _write(archive, CHECKPOINTS, _as_lines(log.checkpoints))
        _write(archive, KEYS, _as_lines(cited.keys))
        for digest in filter(str.isalnum, cited.uploads):  # a forged hash must not become a path
            with suppress(NotFound):
                _write(archive, upload_name(digest), log.uploads(digest))
        manifest = Manifest("equipoise bundle", VERSION, log.trial, *head, *reads, len(log.checkpoints), *accounts)
        _write(archive, MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    return manifest


_as_lines = msgspec.json.Encoder().encode_lines


def _write(archive: ZipFile, name: str, content: bytes) -> None:
    with archive.open(name, "w") as member:
        member.write(content)


def _write_stream(archive: ZipFile, name: str, stream: str, records: Iterable[Record]) -> Head:
    head, remaining = origin(stream), iter(records)
    with archive.open(name, "w", force_zip64=True) as member:
        while lines := [Line(*record) for record in islice(remaining, 500)]:
            member.write(_as_lines(lines))
            head = Head(lines[-1].seq, lines[-1].hash)
    return head
