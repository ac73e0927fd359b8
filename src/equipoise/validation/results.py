"""What a validation returns: each check's expected and actual result, and what was validated."""

from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct


class Check(Struct, frozen=True):
    what: str
    expected: str
    actual: str
    passed: bool


class Section(Struct, frozen=True):
    """`method` says what was done, and where the expected values come from."""

    title: str
    method: str
    checks: list[Check]


class Validation(Struct, frozen=True, kw_only=True):
    """`versions` holds those of Equipoise, Python, the platform and the libraries that decisions rest on."""

    ok: bool
    trial: str
    title: str
    design_hash: str
    at: datetime
    versions: dict[str, str]
    passed: int
    failed: int
    sections: list[Section]


def same(what: str, expected: object, actual: object) -> Check:
    return Check(what, str(expected), str(actual), expected == actual)


def near(what: str, expected: Iterable[float], actual: Iterable[float], within: float) -> Check:
    """Passes if each actual value is `within` of the expected one. NaN always fails."""
    pairs = list(zip(expected, actual, strict=True))
    digits = 4 if within > 1e-4 else 9
    wanted, found = (", ".join(f"{value:.{digits}f}" for value in side) for side in zip(*pairs, strict=True))
    return Check(what, f"{wanted} (within {within:g})", found, all(abs(a - b) <= within for a, b in pairs))
