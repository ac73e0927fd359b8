"""Checking a log against evidence from outside it: keys, checkpoints and receipts."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from equipoise.audit.streams import title_of
from equipoise.errors import NotFound, Refused
from equipoise.ledger import signing
from equipoise.ledger.chain import Record, origin
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.trial import events as ev
from equipoise.trial.state.projection import Finding, stream_of


@dataclass(frozen=True)
class Anchors:
    """`checkpoints` come with the log. `kept` ones, `fingerprints` and `receipts` come from the inspector."""

    checkpoints: Sequence[Checkpoint] = ()
    kept: Sequence[Checkpoint] = ()
    fingerprints: Collection[str] = ()
    receipts: Collection[str] = ()


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read a checkpoint from its own file, or from the JSON of the alert that carried it."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            found = msgspec.json.decode(file.read(100_000), type=dict)
        return msgspec.convert(found.get("checkpoint", found), Checkpoint)
    except OSError as error:
        raise NotFound(f"Cannot read the checkpoint {path}: {error.strerror}.") from None
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Refused(f"{path} is not a checkpoint: {error}") from None


class AnchorChecker:
    """Checks a log against its anchors, as its records go by."""

    def __init__(self, trial: str, anchors: Anchors) -> None:
        self._trial, self._anchors = trial, anchors
        self._hashes: dict[int, str] = {}
        self._other_hashes: dict[str, dict[int, str]] = {}
        """By stream, the hash of each entry that a checkpoint names."""
        self.recoveries: list[tuple[int, datetime, int]] = []
        """The seq and time of each recovery from a restore, and the length of the log that it abandoned."""
        self._trusted = {fingerprint.strip().lower() for fingerprint in anchors.fingerprints}
        self.keys: list[tuple[int, str]] = []
        """Each public key, with the seq from which it holds."""
        self.receipts: dict[str, int | None] = dict.fromkeys(r.strip().lower() for r in anchors.receipts)
        self.findings: list[Finding] = []
        self.headlines: list[Finding] = []
        self.verified = self.covered = self.covered_by_kept = 0

    def watch(self, records: Iterable[Record]) -> Iterable[Record]:
        """Passes the records on, and notes those that a checkpoint or a receipt speaks of."""
        lengths = {checkpoint.length for checkpoint in (*self._anchors.checkpoints, *self._anchors.kept)}

        def watched() -> Iterator[Record]:
            for record in records:
                if record[0] in lengths:
                    self._hashes[record[0]] = record[2]
                if record[2] in self.receipts:
                    self.receipts[record[2]] = record[0]
                yield record

        return watched() if lengths or self.receipts else records

    def note_stream(self, stream: str, records: Iterable[Record]) -> None:
        """Keep the hashes of another stream that the checkpoints cover, to compare with them in `finish`."""
        checkpoints = (*self._anchors.checkpoints, *self._anchors.kept)
        lengths = {length for checkpoint in checkpoints for name, length, _ in checkpoint.also if name == stream}
        hashes = {seq: digest for seq, _, digest in records if seq in lengths}
        self._other_hashes[stream] = hashes | {0: origin(stream).hash}

    def key_changed(self, seq: int, commitment: str, fact: ev.KeyChanged) -> None:
        old, fingerprint = self.keys[-1][1], signing.fingerprint(fact.public_key)
        self.keys.append((seq, fact.public_key))
        message = ev.endorsed_message(commitment, seq, fact.public_key)
        change = f"The signing key was changed to the one with fingerprint {fingerprint}"
        if fact.endorsement and signing.verify(old, message, fact.endorsement):
            self.headlines.append(Finding(seq, "key", f"{change}, and the old key signed for it."))
        elif not fact.endorsement and fingerprint in self._trusted:
            self.headlines.append(Finding(seq, "key", f"{change}, which you vouched for. Reason: {fact.reason}"))
        else:
            advice = "If the key's holder confirms that fingerprint to you, give it with --fingerprint."
            self.findings.append(Finding(seq, "key", f"{change}, and the old key did not sign for it. {advice}"))

    def finish(self, length: int) -> None:
        if self._trusted and self._trusted.isdisjoint(signing.fingerprint(key) for _, key in self.keys):
            self.findings.append(Finding(1, "key", "None of the log's keys has a fingerprint that you gave."))
        for receipt, seq in self.receipts.items():
            if seq is None:
                self.findings.append(Finding(length + 1, "receipt", f"No event has the receipt {receipt:.64}."))
        for kept, checkpoints in ((False, self._anchors.checkpoints), (True, self._anchors.kept)):
            for checkpoint in checkpoints:
                self._check(checkpoint, length, kept=kept)

    def _check(self, checkpoint: Checkpoint, length: int, *, kept: bool) -> None:
        seq = max(min(checkpoint.length, length + 1), 1)
        key = next((key for since, key in reversed(self.keys) if since <= checkpoint.length), None)
        authentic = checkpoint.stream == stream_of(self._trial) and checkpoint.is_authentic()
        kind = "checkpoint"
        if not authentic:
            problem = "is not signed for this trial"
        elif checkpoint.length > length:
            problem = f"covers {checkpoint.length:,} events, and the log has only {length:,}"
        elif self._hashes.get(checkpoint.length) != checkpoint.head:
            problem = "has another head: the log was rewritten at or before this event"
        elif checkpoint.public_key != key:
            problem = "is signed by a key that is not the log's"
        elif stream := self._contradicted_stream(checkpoint):
            kind, problem = "stream", f"covers entries of the {title_of(stream)} that are missing or were rewritten"
        else:
            self.verified += 1
            self.covered = max(self.covered, checkpoint.length)
            if kept:
                self.covered_by_kept = max(self.covered_by_kept, checkpoint.length)
            return
        message = f"The {'kept ' if kept else ''}checkpoint of {checkpoint.at:.40} {problem}."
        if authentic and self._abandoned(checkpoint):
            message += " The log says that a restore abandoned it."
            (self.findings if kept else self.headlines).append(Finding(seq, kind, message))
        else:
            self.findings.append(Finding(seq, kind, message))

    def _contradicted_stream(self, checkpoint: Checkpoint) -> str | None:
        for stream, length, head in checkpoint.also:
            if stream in self._other_hashes and self._other_hashes[stream].get(length) != head:
                return stream
        return None

    def _abandoned(self, checkpoint: Checkpoint) -> bool:
        """Whether it can be from before a recovery. Its time alone cannot tell, since the clock may have been ahead."""
        fits = self._hashes.get(checkpoint.length) == checkpoint.head
        try:
            signed = datetime.fromisoformat(checkpoint.at)
            return any(
                checkpoint.length < seq or (not fits and (signed <= at or checkpoint.length <= abandoned))
                for seq, at, abandoned in self.recoveries
            )
        except (ValueError, TypeError):
            return False
