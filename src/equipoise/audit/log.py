"""A trial's log as evidence, wherever it is kept: in a live database or in a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from equipoise.audit.reads import access_stream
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

    def __post_init__(self) -> None:
        if callable(self.streams):
            object.__setattr__(self, "streams", {access_stream(self.trial): self.streams})


def stored_log(ledger: "Ledger", trial: str, length: int, checkpoints: Sequence[Checkpoint]) -> Log:
    """The trial's first `length` events, as the database holds them. The other streams are read whole."""
    return Log(
        trial=trial,
        length=length,
        records=lambda: ledger.read(stream_of(trial), upto=length),
        uploads=ledger.upload,
        checkpoints=checkpoints,
        streams=other_streams(ledger, trial),
    )
