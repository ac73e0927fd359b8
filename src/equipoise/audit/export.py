"""A trial as a table with a row for each participant, and the safe way to write any export."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import islice
from typing import IO

from msgspec import Struct

from equipoise.allocation.ppb import PPB
from equipoise.audit.log import Log
from equipoise.design import Design, Value
from equipoise.errors import Conflict
from equipoise.ledger.chain import Head
from equipoise.trial import events as ev
from equipoise.trial.state.arms import arm_names
from equipoise.trial.state.projection import Projection
from equipoise.trial.state.roster import Participant
from equipoise.trial.state.trial_state import TrialState

FLAGS = ("withdrawn", "in_error", "duplicate", "unblinded")
ASSIGNMENT = ("randomized_at", "recorded_at", "source", "eligible", "arm", "number", "kit", "replacement_kit")
POSITION = ("look", "seq", "receipt", "as_of_seq", "as_of_hash")
FIXED = ("participant", "site", *ASSIGNMENT, "prob_assigned", *FLAGS, *POSITION)
LONGEST_COLUMN = 32
"""SAS's limit."""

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


def write_csv(log: Log, file: IO[bytes]) -> Exported:
    """One pass rebuilds the records, and a second streams each one's draw. Damage must have been signed for."""
    projection = Projection(log.trial, log.uploads)
    projection.follow(log.records())
    state, head = projection.state, projection.head
    unreviewed = projection.unacknowledged
    if state is None or unreviewed:
        raise Conflict(
            f"The log is damaged at event {unreviewed[0].seq if unreviewed else 1:,}, so a table from it could be "
            "wrong. Run `equipoise audit`. A bundle can still be exported."
        )
    columns, notes = header(state.design)
    notes += [f"Event {fault.seq:,} is damaged, and someone has signed for that." for fault in projection.faults]
    rows, batch = _rows(log, state, head), [columns]
    while batch:
        text = io.StringIO()
        csv.writer(text).writerows(batch)
        file.write(text.getvalue().encode())
        batch = list(islice(rows, 1000))
    return Exported(trial=log.trial, events=head.seq, head=head.hash, participants=len(state.roster), notes=notes)


def header(design: Design) -> tuple[list[object], list[str]]:
    """Names that R and SAS take as they are, and a note for each of the design's that had to change."""
    kinds = {
        "stratum": (list(design.strata), ("{}", "{}_corrected")),
        "arm": (design.arms, ("prob_{}",)),
        "outcome": (list(design.outcomes), ("{}", "{}_status")),
    }
    forms = {(kind, place): shapes for kind, (names, shapes) in kinds.items() for place in range(len(names))}
    stems = {(kind, place): _plain(kinds[kind][0][place]) for kind, place in forms}
    while True:  # a name that is unfit, or not unique, gives way to its place in the design
        columns = {key: [form.format(stem) for form in forms[key]] for key, stem in stems.items()}
        uses = Counter(name.lower() for names in (FIXED, *columns.values()) for name in names)
        unfit = [key for key, names in columns.items() if not (stems[key] and _fit(names, uses))]
        if not unfit:
            break
        stems |= {(kind, place): f"{kind}{place + 1}" for kind, place in unfit}
    strata, arms, outcomes = ([name for key in columns if key[0] == kind for name in columns[key]] for kind in kinds)
    notes = [
        f"The column {columns[kind, place][0]} is for the {kind} {kinds[kind][0][place]!r}."
        for (kind, place), stem in stems.items()
        if stem != kinds[kind][0][place]
    ]
    return ["participant", "site", *strata, *ASSIGNMENT, *arms, "prob_assigned", *outcomes, *FLAGS, *POSITION], notes


def as_text(value: Value | None) -> Value | None:
    """An apostrophe goes before whatever a spreadsheet would take for a formula."""
    return _defuse("'", value) if isinstance(value, str) and not _is_negative_number(value) else value


def _plain(name: str) -> str:
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.sub(r"[^A-Za-z0-9]+", "_", letters).strip("_")


def _fit(names: Sequence[str], uses: Counter[str]) -> bool:
    return all(name[0].isalpha() and len(name) <= LONGEST_COLUMN and uses[name.lower()] == 1 for name in names)


def _rows(log: Log, state: TrialState, head: Head) -> Iterator[list[object]]:
    design, records, label = state.design, iter(log.records()), cache(as_text)
    for participant in state.roster:
        seq, body, receipt = next((record for record in records if record[0] == participant.seq), (0, "", ""))
        event = ev.decode(body) if seq else None
        if event is None or not isinstance(event.data, ev.ParticipantRandomized):
            raise Conflict("The log's events are out of order, or changed during the export. Run `equipoise audit`.")
        draw, corrected = event.data.draw, participant.corrected_strata or participant.strata
        row: list[object] = [as_text(participant.id), label(participant.site)]
        for factor in design.strata:
            row += label(participant.strata[factor]), label(corrected.get(factor))
        row += _time(participant.randomized_at), _time(event.at), participant.source
        row.append(participant.eligible and label(",".join(arm_names(design, participant.eligible))))
        row.append(label(design.arms[participant.arm]))
        row += as_text(participant.number), as_text(participant.kit), as_text(participant.replacement_kit)
        row += _chances(design, participant, draw)
        for name in design.outcomes:
            value = participant.values.get(name)
            status = "observed" if value is not None else "missing" if name in participant.values else "pending"
            row += as_text(value), status
        row += [int(flag in participant.flags) for flag in FLAGS]
        row += draw and draw.look, seq, receipt, *head
        yield row


def _chances(design: Design, participant: Participant, draw: ev.Draw | None) -> list[str]:
    """Each arm's weight, and then that of the participant's own. An arm that was added later had none."""
    if draw is None:
        return [""] * (len(design.arms) + 1)
    weights = (draw.weights + [0] * len(design.arms))[: len(design.arms)]
    return [f"{weight / PPB:.9f}" for weight in (*weights, weights[participant.arm])]


def _time(at: datetime | None) -> str | None:
    return at.astimezone(UTC).isoformat()[:19] + "Z" if at else None
