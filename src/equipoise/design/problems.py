"""The small checks that every part of a design needs."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import pairwise

from equipoise.design.files import key_of, nearest, shown

Problems = Iterator[str]
"""Each is "key: cause"."""

CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ufeff]")


def target_key(name: str) -> str:
    """The key of the table that defines a target."""
    return "utility" if name == "utility" else key_of("outcomes", name)


def distinct(key: str, names: Iterable[str], fold: Callable[[str], str] = str.casefold) -> Problems:
    seen: dict[str, str] = {}
    for name in names:
        yield from printable(key, name)
        if (first := seen.get(fold(name))) is None:
            seen[fold(name)] = name
        elif first == name:
            yield f"{key}: {shown(name)} is given twice"
        else:
            yield f"{key}: {shown(first)} and {shown(name)} would be read as the same"


def ascending(key: str, numbers: Iterable[float]) -> Problems:
    if any(later <= earlier for earlier, later in pairwise(numbers)):
        yield f"{key}: must be in ascending order, with no repeats"


def printable(key: str, text: str) -> Problems:
    if CONTROL_CHARACTERS.search(text):
        yield f"{key}: {shown(text)} has a control character in it"


def known(key: str, names: Iterable[str], choices: Collection[str], what: str) -> Problems:
    for name in names:
        if name not in choices:
            yield f"{key}: {shown(name)} is not {what}{nearest(name, choices)}"
