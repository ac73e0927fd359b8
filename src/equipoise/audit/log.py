"""A trial's log as evidence, wherever it is kept: in a live database or in a bundle."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from equipoise.ledger.chain import Record
from equipoise.ledger.checkpoint import Checkpoint
from equipoise.trial.state.external import Uploads


@dataclass(frozen=True)
class Log:
    """Each call of `records` starts a new pass over the same events. `reads` gives the unblinded reads."""

    trial: str
    length: int
    records: Callable[[], Iterable[Record]]
    uploads: Uploads
    checkpoints: Sequence[Checkpoint]
    reads: Callable[[], Iterable[Record]]
