"""Opening and auditing a bundle, with no database, home or network. Every file in it is checked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar

import msgspec
from msgspec import structs

from equipoise.audit import bundle_format as layout
from equipoise.audit.accounts import accounts_stream
from equipoise.audit.bundle_archive import MB, Archive
from equipoise.audit.bundle_format import Citations, Key, Line, Manifest, stream_files, upload_name, write_bundle
from equipoise.audit.log import Log
from equipoise.audit.reads import access_stream
from equipoise.audit.seals import Anchors
from equipoise.audit.streams import last_head, stream_faults, title_of
from equipoise.audit.verify import Audit, Auditor
from equipoise.errors import NotFound, Refused, TooLarge
from equipoise.ledger import signing
from equipoise.ledger.chain import Head, Record, content_hash, origin
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.trial.state.projection import MOST_FINDINGS, Finding, Observer
from equipoise.trial.state.trial_state import TrialState

__all__ = ["Bundle", "Examined", "audit_bundle", "examine", "open_bundle", "write_bundle"]

LONGEST_EVENT = 16 * MB
LONGEST_OTHER_LINE = MB // 16
LARGEST_UPLOAD = 256 * MB
MOST_CHECKPOINTS = 100_000
LONGEST_LISTED = 2048

LISTS = (layout.ACCESS, layout.ACCOUNTS, layout.CHECKPOINTS, layout.KEYS)
UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
Item = TypeVar("Item")


@dataclass(frozen=True)
class Bundle(Log):
    """`trial` and `length` are what the manifest claims. Only an audit says whether any of it is true."""

    manifest: Manifest
    archive: Archive
    unreadable_checkpoints: int

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.archive.close()


@dataclass(frozen=True)
class Examined:
    """An audit, with the state that it rebuilt and the keys that the log names."""

    audit: Audit
    state: TrialState | None
    keys: list[Key]


def open_bundle(path: str | Path) -> Bundle:
    archive = Archive(path)

    def upload(digest: str) -> bytes:
        if upload_name(digest) not in archive.names:
            raise NotFound("The bundle lacks the uploaded draws.")
        return archive.whole(upload_name(digest), LARGEST_UPLOAD)

    try:
        manifest = _manifest(archive)
        listed = _listed(archive, layout.CHECKPOINTS, Checkpoint)
    except Refused:
        archive.close()
        raise
    return Bundle(
        trial=manifest.trial,
        length=manifest.events,
        records=partial(_records, archive, layout.EVENTS, LONGEST_EVENT),
        uploads=upload,
        checkpoints=[checkpoint for checkpoint in listed if checkpoint],
        streams={
            stream: partial(_records, archive, name, LONGEST_OTHER_LINE)
            for name, stream in stream_files(manifest.trial).items()
        },
        manifest=manifest,
        archive=archive,
        unreadable_checkpoints=listed.count(None),
    )


def audit_bundle(path: str | Path, anchors: Anchors | None = None) -> Audit:
    with open_bundle(path) as bundle:
        return examine(bundle, anchors).audit


def examine(log: Log, anchors: Anchors | None = None, also: Observer | None = None) -> Examined:
    """Audit the trial's events and the other streams. In a bundle, also check every other file against them.

    A finding that concerns no one event is put at the last.
    """
    anchors, cited = anchors or Anchors(), Citations()
    auditor = Auditor(log.trial, log.uploads, replace(anchors, checkpoints=[*log.checkpoints, *anchors.checkpoints]))
    auditor.follow(cited.watch(log.records()) if isinstance(log, Bundle) else log.records(), also)
    auditor.compare_streams(log.streams)
    audit = auditor.result()
    findings, warnings = list(audit.findings), list(audit.warnings)
    warnings += (Finding(audit.events, "checkpoint", note) for note in log.notes)
    for stream, records in log.streams.items():
        kind = "access" if stream == access_stream(log.trial) else "accounts"
        faults = islice(stream_faults(stream, records()), MOST_FINDINGS)
        findings += (Finding(audit.events, kind, fault) for fault in faults)
    if isinstance(log, Bundle):
        findings += _disagreements(log, Head(audit.events, audit.head), cited)
        known = {layout.MANIFEST, layout.EVENTS, *LISTS, *map(upload_name, cited.uploads)}
        for name in sorted(log.archive.names.keys() - known)[:MOST_FINDINGS]:
            message = f"The file {name!r:.200} is no part of the log, and nothing vouches for it."
            warnings.append(Finding(audit.events, "bundle", message))
    findings = sorted(findings, key=lambda finding: finding.seq)[:MOST_FINDINGS]
    audit = structs.replace(audit, ok=not findings, findings=findings, warnings=warnings)
    keys = [Key(seq, key, signing.fingerprint(key)) for seq, key in auditor.keys]
    return Examined(audit, auditor.projection.state, keys)


def _disagreements(bundle: Bundle, head: Head, cited: Citations) -> Iterator[Finding]:
    manifest, archive = bundle.manifest, bundle.archive
    if manifest.events != head.seq:
        message = f"The manifest counts {manifest.events:,} events, and the last in the bundle is {head.seq:,}."
        yield Finding(max(min(manifest.events, head.seq), 0) + 1, "bundle", message)
    claimed = {
        layout.ACCESS: (manifest.reads, manifest.reads_head),
        layout.ACCOUNTS: (manifest.accounts, manifest.accounts_head),
    }
    required = set(LISTS)
    if manifest.version == 1:
        required.remove(layout.ACCOUNTS)
        claimed[layout.ACCOUNTS] = origin(accounts_stream(bundle.trial))
    for name, stream in stream_files(bundle.trial).items():
        if claimed[name] != last_head(stream, bundle.streams[stream]()):
            yield Finding(head.seq, "bundle", f"The {title_of(stream)} does not end where the manifest says.")
    faults = {f"The bundle lacks {name}.": name not in archive.names for name in sorted(required)} | {
        "The manifest names another head than the last event's.": (
            manifest.events == head.seq and manifest.head != head.hash
        ),
        f"A line of {layout.CHECKPOINTS} is not a checkpoint.": bundle.unreadable_checkpoints > 0,
        f"The manifest counts {manifest.checkpoints:,} checkpoints, and the bundle has {len(bundle.checkpoints):,}.": (
            manifest.checkpoints != len(bundle.checkpoints)
        ),
        f"{layout.KEYS} does not list the keys that the events name.": _listed(archive, layout.KEYS, Key) != cited.keys,
    }
    yield from (Finding(head.seq, "bundle", message) for message, found in faults.items() if found)
    for digest, seq in cited.uploads.items():
        if upload_name(digest) not in archive.names:
            yield Finding(seq, "upload", "The bundle lacks the draws that this event cites.")
        elif content_hash(bundle.uploads(digest)) != digest:
            yield Finding(seq, "upload", "The draws in the bundle are not those that this event cites.")


def _manifest(archive: Archive) -> Manifest:
    try:
        fields = msgspec.json.decode(archive.whole(layout.MANIFEST, MB), type=dict)
        if fields.get("format") == "equipoise bundle" and fields.get("version") not in (1, layout.VERSION):
            raise Refused(f"{archive.path} is in a version of the format that needs a later release of Equipoise.")
        manifest = msgspec.convert(fields, Manifest)
    except UNREADABLE as error:
        raise Refused(f"{archive.path} is not a bundle: its {layout.MANIFEST} cannot be read ({error}).") from None
    if layout.EVENTS not in archive.names:
        raise Refused(f"{archive.path} is not a whole bundle: it lacks {layout.EVENTS}.")
    return manifest


def _listed(archive: Archive, name: str, kind: type[Item]) -> list[Item | None]:
    """The file's items, with None in place of each line that cannot be read."""
    decode = msgspec.json.Decoder(kind).decode
    items: list[Item | None] = []
    for line in islice(archive.lines(name, LONGEST_LISTED), MOST_CHECKPOINTS + 1):
        try:
            items.append(decode(line))
        except UNREADABLE:
            items.append(None)
    if len(items) > MOST_CHECKPOINTS:
        raise TooLarge(f"{name} in {archive.path} has over {MOST_CHECKPOINTS:,} lines.")
    return items


def _records(archive: Archive, name: str, longest: int) -> Iterator[Record]:
    """A line that cannot be read becomes an event with no body. Its hash is kept if legible, so the next still fits."""
    decode, seq = msgspec.json.Decoder(Line).decode, 0
    for text in archive.lines(name, longest):
        try:
            line = decode(text)
        except UNREADABLE:
            legible = re.search(rb'"hash": ?"([0-9a-f]{64})"', text)
            line = Line(seq + 1, "", legible[1].decode() if legible else "")
        seq = line.seq
        yield seq, line.body, line.hash
