"""One way to read a trial's log, whether it is in a live database or in a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from equipoise.audit.streams import Stream, other_streams
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.trial.state.external import Uploads
from equipoise.trial.state.projection import stream_of

if TYPE_CHECKING:
    from equipoise.ledger.store import Ledger


@dataclass(frozen=True)
class Log:
    """`records` gives the trial's events. `streams` holds, by name, the other streams that are at hand."""

    trial: str
    length: int
    records: Stream
    uploads: Uploads
    checkpoints: Sequence[Checkpoint]
    streams: Mapping[str, Stream]
    notes: Sequence[str] = field(default=(), kw_only=True)
    """Anything that was passed over when the log was opened."""


def stored_log(
    ledger: "Ledger", trial: str, length: int, checkpoints: Sequence[Checkpoint], notes: Sequence[str] = ()
) -> Log:
    """The trial's first `length` events, as the database holds them. The other streams are read whole."""
    return Log(
        trial=trial,
        length=length,
        records=lambda: ledger.read(stream_of(trial), upto=length),
        uploads=ledger.upload,
        checkpoints=checkpoints,
        streams=other_streams(ledger, trial),
        notes=notes,
    )
