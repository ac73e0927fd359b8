"""Forged logs, each one small change away from an honest one, with every hash recomputed."""

import copy
import re
from collections import defaultdict
from datetime import date, datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec import inspect

from equipoise.trial import events as ev

NAMED_BY_USERS = {
    "values",
    "strata",
    "covariates",
    "documents",
    "tallies",
    "probabilities",
    "subgroup_probabilities",
    "changes",
}
"""The keys of these objects come from the design, so a mutant's label leaves them out."""
EVENT = inspect.type_info(ev.Event)
KEPT_WHOLE = {"design", "mapping"}


class Mutant(NamedTuple):
    """`label` says what was changed, as in `alter KitReplaced.kit` or `drop SiteAdded`. `seq` is where.

    The `forged` events stand in for the honest ones from `seq` to `last`, and the log then runs on to `end`.
    """

    label: str
    honest: list[dict]
    seq: int
    last: int
    forged: list[dict]
    end: int

    def forge(self):
        return [*self.honest[: self.seq - 1], *self.forged, *self.honest[self.last : self.end]]


def mutants(events, examples):
    """A log ends with the write whose key was changed, since a careful forger would make later events agree.

    `examples` gives values for keys that are absent.
    """
    for seq, event in enumerate(events, 1):
        kind, end = _kind(event), _end_of_write(events, seq)
        for verb, path, changed in _changes(event, examples):
            beyond = path[-1] == "cause"  # a log may be cut within a write, so the next event must be seen
            yield Mutant(f"{verb} {_label(kind, path)}", events, seq, seq, [changed], end + beyond)
        yield Mutant(f"repeat {kind}", events, seq, seq, [event, event], len(events))
        if seq < len(events):
            later = events[seq]
            yield Mutant(f"drop {kind}", events, seq, seq, [], len(events))
            if later["data"] != event["data"]:
                swapped = [_dated(later, event["at"]), _dated(event, later["at"])]
                yield Mutant(f"swap {kind} {_kind(later)}", events, seq, seq + 1, swapped, len(events))


def _kind(event):
    """An assignment goes by its source, and a look by its cause too."""
    data = event["data"]
    return data.get("source") or data["type"] + (f":{data['cause']}" if data["type"] == "LookTaken" else "")


def _end_of_write(events, seq):
    followers = ("ChainStarted", "TrialClosed", "LookTaken:upload")
    return seq + (seq < len(events) and _kind(events[seq]) in followers)


def examples_in(logs):
    """For each key, a value that it has in some honest event."""
    found = defaultdict(dict)
    for event in (event for events in logs for event in events):
        for path, value in _paths(event):
            found[path[-1]].setdefault(type(value), value)
    return found


def _changes(event, examples):
    for path, value in _paths(event):
        yield "remove", path, _with(event, path, None)
        for other in _altered(value, path, event):
            if other != value:  # only a caller's own key for a request may be any text at all
                yield "blank" if other == "" and path[0] != "request" else "alter", path, _with(event, path, other)
    for path, kind in _absent(event, EVENT):
        for value in _samples(kind, examples[path[-1]]):
            yield "add", path, _with(event, path, value)
    yield "add", ("data", "unknown"), _with(event, ("data", "unknown"), 1)


def _paths(value, path=()):
    """Every key of every object, and the first and last item of every list."""
    if isinstance(value, dict) and (not path or path[-1] not in KEPT_WHOLE):
        inner = value.items()
    else:
        inner = {0: value[0], len(value) - 1: value[-1]}.items() if isinstance(value, list) and value else ()
    for key, item in inner:
        yield (*path, key), item
        yield from _paths(item, (*path, key))


def _altered(value, path, event):
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield value + (10**7 if {"weights", "probabilities", "subgroup_probabilities"} & set(path) else 1)
    elif isinstance(value, list):
        yield value + value[-1:]
    elif isinstance(value, dict):
        yield value | {"unknown": next(iter(value.values()), 1)}
    elif isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\dT.*", value):
        yield (datetime.fromisoformat(value) + timedelta(days=40)).isoformat()
        yield (datetime.fromisoformat(value) - timedelta(days=400)).isoformat()
    elif isinstance(value, str):
        yield from _other_words(value, path, event)


def _other_words(value, path, event):
    yield ""
    yield value[:-1] + ("0" if value[-1:] != "0" else "1")
    siblings = [("A", "B", "C"), ("main", "york"), ("f", "m"), ("poor", "good")]
    if len(path) == 2 and path[0] == "data" and path[1] != "type":
        kind = _field_types(_struct_for(event["data"], _field_types(EVENT)["data"]))[path[1]]
        siblings += [kind.values] if isinstance(kind, inspect.LiteralType) else []
    yield from (other for group in siblings if value in group for other in group if other != value)


def _absent(value, kind, path=()):
    """The keys that the log's format allows and this event lacks, each with its type."""
    if isinstance(value, dict) and (struct := _struct_for(value, kind)):
        for name, inner in _field_types(struct).items():
            if name in value:
                yield from _absent(value[name], inner, (*path, name))
            else:
                yield (*path, name), inner
    elif isinstance(value, list) and value and isinstance(kind, inspect.ListType):
        yield from _absent(value[0], kind.item_type, (*path, 0))


def _struct_for(value, kind):
    structs = [each for each in getattr(kind, "types", [kind]) if isinstance(each, inspect.StructType)]
    return next((struct for struct in structs if struct.tag in (None, value.get("type"))), None)


def _field_types(struct):
    return {field.encode_name: field.type for field in struct.fields}


def _samples(kind, seen):
    kind = next(each for each in getattr(kind, "types", [kind]) if not isinstance(each, inspect.NoneType))
    plain = {
        inspect.BoolType: True,
        inspect.IntType: 1,
        inspect.StrType: "Added",
        inspect.DateTimeType: datetime.fromisoformat("2027-01-04T09:00:00Z"),
        inspect.DateType: date(2030, 1, 1),
    }
    return [value for value in seen.values() if value] or msgspec.to_builtins([plain.get(type(kind), ["Added"])])


def _with(event, path, value):
    """None removes the key."""
    changed = inner = copy.copy(event)
    for key in path[:-1]:
        inner[key] = copy.copy(inner[key])
        inner = inner[key]
    if value is None:
        del inner[path[-1]]
    else:
        inner[path[-1]] = value
    return _dated(changed, value) if path == ("at",) and value else changed


def _dated(event, at):
    signature = event["actor"].get("signature")
    return event | {"at": at, "actor": event["actor"] | ({"signature": signature | {"at": at}} if signature else {})}


def _label(kind, path):
    keys = []
    for key in path:
        keys += [key] * isinstance(key, str)
        if key in NAMED_BY_USERS:
            break
    return ".".join([kind, *keys[1:]] if keys[0] == "data" else keys)
