"""Long lists, a page at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from equipoise.daemon.console.web.routing import PageRequest
from equipoise.trial.names import search_key

Row = TypeVar("Row")
ROWS = 25


@dataclass(frozen=True)
class Paged(Generic[Row]):
    rows: Sequence[Row]
    total: int
    offset: int

    @property
    def number(self) -> int:
        return self.offset // ROWS + 1

    @property
    def last(self) -> int:
        return max(1, -(-self.total // ROWS))


def offset_of(request: PageRequest) -> int:
    return ((request.number("page") or 1) - 1) * ROWS


def paged(request: PageRequest, rows: Sequence[Row]) -> Paged[Row]:
    offset = offset_of(request)
    return Paged(rows[offset : offset + ROWS], len(rows), offset)


def matches(request: PageRequest, *texts: str | None) -> bool:
    """Whether any of the texts holds what was typed in the search box."""
    wanted = search_key(request.query("q"))
    return any(wanted in search_key(text or "") for text in texts)
