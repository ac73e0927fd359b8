"""The kits of a trial: where each is, and which can still be given."""

from bisect import bisect_left, insort
from collections import Counter

from equipoise.trial.events import Kit
from equipoise.trial.text import folded


class Stock:
    def __init__(self) -> None:
        self._kits: dict[str, Kit] = {}
        self._shelves: dict[tuple[str, str], list[str]] = {}
        self.gone: dict[str, str] = {}
        """Why each kit left its shelf: dispensed, damaged or expired."""

    def copy(self) -> "Stock":
        twin = Stock()
        twin._kits, twin.gone = self._kits.copy(), self.gone.copy()
        twin._shelves = {place: codes.copy() for place, codes in self._shelves.items()}
        return twin

    def gone_by_shelf(self) -> Counter[tuple[str, str, bool]]:
        """By site, arm, and whether they were dispensed."""
        kits = ((self._kits[folded(code)], why) for code, why in self.gone.items())
        return Counter((kit.site, kit.arm, why == "dispensed") for kit, why in kits)

    def find(self, code: str) -> Kit | None:
        return self._kits.get(folded(code))

    def shelf(self, site: str, arm: str) -> list[str]:
        """The codes that can be given, sorted."""
        return self._shelves.get((site, arm), [])

    def choose(self, site: str, arm: str, ticket: int) -> str:
        """At random, since the order in which codes are used would give the arms away."""
        shelf = self.shelf(site, arm)
        return shelf[ticket % len(shelf)]

    def add(self, kits: list[Kit]) -> None:
        for kit in kits:
            if self._kits.setdefault(folded(kit.code), kit) is not kit:
                raise ValueError("a kit was listed before")
            insort(self._shelves.setdefault((kit.site, kit.arm), []), kit.code)

    def remove(self, code: str, why: str) -> None:
        kit = self._kits[folded(code)]
        if kit.code in self.gone:
            raise ValueError("the kit was no longer in stock")
        self.gone[kit.code] = why
        shelf = self._shelves[kit.site, kit.arm]
        del shelf[bisect_left(shelf, kit.code)]
