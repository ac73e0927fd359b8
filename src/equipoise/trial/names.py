"""Matching ids, sites, kit codes and numbers that a reader would take for the same.

Names *read the same* if they differ only in letter case, width, invisible marks, spaces, dashes and underscores,
or in Greek or Cyrillic letters that look Latin. Names are *alike* if they read the same once leading zeros are
dropped too. A name finds the one that reads the same, and a new name must not be alike to any other.
"""

import re
import unicodedata
from functools import lru_cache
from typing import TypeVar

from equipoise.trial.text import folded

Named = TypeVar("Named")

# Small letters, since case is folded first. Each stands for a letter whose capital or small form looks Latin.
_LATIN = str.maketrans("авекмнорстухіјѕαβεζηικμνορτυχ", "abekmhopctyxijsabezhikmnoptyx")
_DASHES = "_\N{MINUS SIGN}\N{HYPHEN BULLET}\N{MODIFIER LETTER MINUS SIGN}"
_INVISIBLE = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\ufe00-\ufe0f\U000e0100-\U000e01ef]")
_digit_runs = re.compile("[0-9]+").findall
_letters_then_number = re.compile("([a-z]*)-?0*([1-9][0-9]*|0)").fullmatch
_leading_zeros = re.compile("0(?<![0-9]0)0*(?=[0-9])")


def without_zeros(name: str) -> str:
    """Drops the zeros that lead each run of digits."""
    return _leading_zeros.sub("", name) if "0" in name else name


def search_key(name: str) -> str:
    """A spelling that is equal for names that read the same. A search looks for one such key within another."""
    return _plain(name).replace("-", "")


def reads_the_same(one: str, other: str) -> bool:
    """`943 476` reads as `943476`, but `1-11` does not read as `11-1`."""
    if search_key(one) != search_key(other):
        return False
    splits = _digit_runs(_plain(one)), _digit_runs(_plain(other))
    return splits[0] == splits[1] or min(map(len, splits)) == 1


def are_alike(one: str, other: str) -> bool:
    return reads_the_same(one, other) or _unpadded(one) == _unpadded(other)


class Names(dict[str, Named]):
    """A mapping from folded names. Enter each with `add`, so that it can be found by other spellings.

    Logs of format 1 can hold names that read the same, so the exact spelling always comes first.
    """

    def __init__(self) -> None:
        self._by_key: dict[str, str | tuple[str, ...]] = {}
        """The names that have each key. Most keys have one, which is kept without a tuple to save memory."""

    def copy(self) -> "Names[Named]":
        twin = Names[Named]()
        twin.update(self)
        twin._by_key = self._by_key.copy()
        return twin

    def add(self, name: str, thing: Named) -> bool:
        """Returns whether any other name could be alike to it."""
        name, shares_a_key = folded(name), False
        if name in self:
            raise ValueError(f"{name!r} was there before")
        self[name] = thing
        for key in _keys(name):
            if self._by_key.setdefault(key, name) is not name:
                self._by_key[key], shares_a_key = (*self._with_key(key), name), True
        return shares_a_key

    def remove(self, name: str) -> None:
        name = folded(name)
        del self[name]
        for key in _keys(name):
            self._by_key[key] = tuple(other for other in self._with_key(key) if other != name)

    def find(self, given: str) -> Named | None:
        """The entry with this name, or else the only one whose name reads the same."""
        name = folded(given)
        if name in self:
            return self[name]
        same = {other for other in self._near(name) if reads_the_same(name, other)}
        return self[same.pop()] if len(same) == 1 else None

    def alike(self, given: str) -> list[Named]:
        name = folded(given)
        near = self._near(name)
        return [self[other] for other in dict.fromkeys(near) if are_alike(name, other)] if near else []

    def _near(self, name: str) -> tuple[str, ...]:
        """The names that share a key with this one. One that shares both keys appears twice."""
        near: tuple[str, ...] = ()
        for key in _keys(name):
            if key in self._by_key:
                near += self._with_key(key)
        return near

    def _with_key(self, key: str) -> tuple[str, ...]:
        names = self._by_key[key]
        return (names,) if isinstance(names, str) else names


@lru_cache(maxsize=16)  # a new name is looked for and then added
def _keys(name: str) -> tuple[str, ...]:
    """Alike names share at least one of these: the name without dashes and leading zeros, dropped in either order."""
    if usual := _letters_then_number(name):  # gives the same key, more quickly
        return (usual[1] + usual[2],)
    plain = _plain(name)
    dashes_first, zeros_first = without_zeros(plain.replace("-", "")), without_zeros(plain).replace("-", "")
    return (dashes_first,) if dashes_first == zeros_first else (dashes_first, zeros_first)


def _unpadded(name: str) -> tuple[str, list[str]]:
    plain = without_zeros(_plain(name))
    return plain.replace("-", ""), _digit_runs(plain)


def _plain(name: str) -> str:
    """The name in small letters, with a hyphen for each space or dash."""
    if name.isascii() and name.isprintable():
        return name.lower().replace(" ", "-").replace("_", "-")
    name = _INVISIBLE.sub("", unicodedata.normalize("NFKC", name).casefold()).translate(_LATIN)
    return "".join(map(_plain_character, name))


def _plain_character(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Pd" or character.isspace() or character in _DASHES:
        return "-"
    return "" if category == "Cf" else str(unicodedata.decimal(character, character))
