"""A trial as a table with a row for each participant."""

import csv
import io
import re
import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, lru_cache
from itertools import chain, islice, repeat
from typing import IO

from msgspec import Struct

from equipoise.allocation.ppb import PPB
from equipoise.audit.log import Log
from equipoise.design import Design, Value
from equipoise.errors import Conflict
from equipoise.ledger.chain import Head, Record
from equipoise.trial import events as ev
from equipoise.trial.state.arms import arm_names
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.trial_state import TrialState

FLAGS = ("withdrawn", "in_error", "duplicate", "unblinded")
ASSIGNMENT = ("randomized_at", "recorded_at", "source", "eligible", "arm", "number", "kit", "replacement_kit")
POSITION = ("look", "seq", "receipt", "as_of_seq", "as_of_hash")
FIXED = ("participant", "site", *ASSIGNMENT, "prob_assigned", *FLAGS, *POSITION)
LONGEST_COLUMN = 32
"""SAS's limit."""
HASH_LENGTH = 64

_Draw = tuple[int | None, tuple[int, ...] | None]
"""The look that a draw cites, and its weights."""

# Where a spreadsheet would start a formula. Some split cells at semicolons, whatever the quotes.
_defuse = re.compile(r"(?:^|(?<=;))(?=[=+@'\t\r-])").sub
_is_negative_number = re.compile(r"-[0-9]+(\.[0-9]+)?").fullmatch


class Exported(Struct, frozen=True, kw_only=True):
    """The file is as of the event `events`, whose hash is `head`. `notes` are for whoever asked for it."""

    trial: str
    events: int
    head: str
    participants: int | None = None
    checkpoints: int | None = None
    notes: list[str] = []


class _Assignments:
    """What the table needs of each assignment's event, and the state does not keep. Columns save memory."""

    def __init__(self) -> None:
        self._seqs = array("q")
        self._times: list[datetime] = []
        self._draws: list[_Draw] = []
        self._receipts = bytearray()
        self._shared: Callable[[_Draw], _Draw] = lru_cache(4096)(lambda draw: draw)

    def add(self, seq: int, at: datetime, draw: ev.Draw | None, receipt: str) -> None:
        self._seqs.append(seq)
        self._times.append(at)
        self._draws.append(self._shared((draw.look, tuple(draw.weights))) if draw else (None, None))
        self._receipts += receipt.encode()[:HASH_LENGTH].ljust(HASH_LENGTH)  # a damaged hash can have any length

    def __iter__(self) -> Iterator[tuple[int, datetime, _Draw, str]]:
        starts = range(0, len(self._receipts), HASH_LENGTH)
        receipts = (self._receipts[start : start + HASH_LENGTH].decode(errors="replace") for start in starts)
        return zip(self._seqs, self._times, self._draws, receipts, strict=True)


def sound_state(projection: Projection) -> tuple[TrialState, list[str]]:
    """The state to export, and a note for each fault that someone has signed for. Any other fault is refused."""
    unreviewed = projection.unacknowledged
    if projection.state is None or unreviewed:
        raise Conflict(
            f"The log is damaged at event {unreviewed[0].seq if unreviewed else 1:,}, so data from it could be "
            "wrong. Run `equipoise audit`. A bundle can still be exported.",
            code="damaged",
        )
    signed_for = [f"Event {fault.seq:,} is damaged, and someone has signed for that." for fault in projection.faults]
    return projection.state, signed_for


def write_csv(log: Log, file: IO[bytes]) -> Exported:
    projection, assignments = _read(log)
    (state, signed_for), head = sound_state(projection), projection.head
    columns, renamed = header(state.design)
    notes = [*renamed, *signed_for]
    rows, batch = _rows(state, assignments, head), [columns]
    while batch:
        text = io.StringIO()
        csv.writer(text).writerows(batch)
        file.write(text.getvalue().encode())
        batch = list(islice(rows, 1000))
    return Exported(trial=log.trial, events=head.seq, head=head.hash, participants=len(state.roster), notes=notes)


def header(design: Design) -> tuple[list[object], list[str]]:
    """Names that R and SAS take as they are, and a note for each of the design's that had to change."""
    kinds: dict[str, dict[str, list[str]]] = {
        "stratum": {factor: ["{}", "{}_corrected"] for factor in design.strata},
        "covariate": {name: ["{}"] for name in design.covariates},
        "arm": {arm: ["prob_{}"] for arm in design.arms},
        "outcome": {name: [*outcome.fields("{}"), "{}_status"] for name, outcome in design.outcomes.items()},
    }
    given = {(kind, place): name for kind, named in kinds.items() for place, name in enumerate(named)}
    forms = {key: kinds[key[0]][name] for key, name in given.items()}
    stems = {key: _plain(name) for key, name in given.items()}
    while True:  # a name that is invalid or not unique is replaced by its kind and number, such as arm2
        columns = {key: [form.format(stem) for form in forms[key]] for key, stem in stems.items()}
        uses = Counter(name.lower() for names in (FIXED, *columns.values()) for name in names)
        invalid = [key for key, names in columns.items() if not (stems[key] and _are_valid(names, uses))]
        if not invalid:
            break
        stems |= {(kind, place): f"{kind}{place + 1}" for kind, place in invalid}
    strata, covariates, arms, outcomes = (
        [name for key in columns if key[0] == kind for name in columns[key]] for kind in kinds
    )
    notes = [
        f"The column {columns[key][0]} is for the {key[0]} {name!r}."
        for key, name in given.items()
        if stems[key] != name
    ]
    who = ["participant", "site", *strata, *covariates]
    return [*who, *ASSIGNMENT, *arms, "prob_assigned", *outcomes, *FLAGS, *POSITION], notes


def as_text(value: Value | None) -> Value | None:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    if not isinstance(value, str) or (value[:1].isalnum() and ";" not in value) or _is_negative_number(value):
        return value
    return _defuse("'", value)


def _plain(name: str) -> str:
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[^A-Za-z0-9]+", "_", letters).strip("_")


def _are_valid(names: Sequence[str], uses: Counter[str]) -> bool:
    return all(name[0].isalpha() and len(name) <= LONGEST_COLUMN and uses[name.lower()] == 1 for name in names)


def _read(log: Log) -> tuple[Projection, _Assignments]:
    """One pass over the log. Returns the state at its end, and each assignment's event."""
    projection, assignments, receipt = Projection(log.trial, log.uploads), _Assignments(), ""

    def records() -> Iterator[Record]:
        nonlocal receipt
        for record in log.records():
            receipt = record[2]
            yield record

    def observe(state: TrialState, event: ev.Event) -> None:
        if type(event.data) is ev.ParticipantRandomized:
            assignments.add(state.seq + 1, event.at, event.data.draw, receipt)

    projection.follow(records(), observe)
    return projection, assignments


def _rows(state: TrialState, assignments: _Assignments, head: Head) -> Iterator[list[object]]:
    """The cells that many rows have in common are cached."""
    design, label, spelled = state.design, cache(as_text), lru_cache(2)(_time)
    arms, factors, covariates = [as_text(arm) for arm in design.arms], list(design.strata), list(design.covariates)
    outcomes = [(name, list(outcome.fields(name))) for name, outcome in design.outcomes.items()]
    eligible = cache(lambda arms: arms and as_text(",".join(arm_names(design, arms))))
    flags = cache(lambda raised: ["1" if flag in raised else "0" for flag in FLAGS])
    chances = lru_cache(4096)(lambda weights: _chances(design, weights))
    events, last_seq = iter(assignments), str(head.seq)
    for person in state.roster:
        seq, recorded_at, (look, weights), receipt = next(events)
        while seq != person.seq:  # a damaged assignment never reached the roster
            seq, recorded_at, (look, weights), receipt = next(events)
        row: list[object] = [as_text(person.id), label(person.site)]
        for factor in factors:
            row += label(person.strata[factor]), label((person.corrected_strata or person.strata).get(factor))
        if covariates:
            row += map(person.covariates.get, covariates)
        row += spelled(person.randomized_at), spelled(recorded_at), person.source, eligible(person.eligible)
        row += arms[person.arm], person.number and as_text(person.number)
        row += person.kit and as_text(person.kit), person.replacement_kit and as_text(person.replacement_kit)
        by_arm, values = chances(weights), person.values
        row += by_arm
        row.append(by_arm[person.arm])
        for name, fields in outcomes:
            for field in fields:
                value = values.get(field)
                row.append(label(value) if isinstance(value, str) else value)
            row.append("observed" if values.get(name) is not None else "missing" if name in values else "pending")
        row += flags(person.flags)
        row += look, seq, receipt, last_seq, head.hash
        yield row


def _chances(design: Design, weights: tuple[int, ...] | None) -> list[str]:
    """Each arm's weight as a share of 1. An arm that was added later had none."""
    if weights is None:
        return [""] * len(design.arms)
    return [f"{weight / PPB:.9f}" for weight in islice(chain(weights, repeat(0)), len(design.arms))]


def _time(at: datetime | None) -> str | None:
    return at.astimezone(UTC).isoformat()[:19] + "Z" if at else None
