"""The kits of a trial: where each is, who holds it, and which can still be given."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date

from equipoise.trial.events import Kit
from equipoise.trial.names import Names
from equipoise.trial.text import folded

UNACCOUNTED = ("missing", "doubtful")


class Stock:
    def __init__(self) -> None:
        self.kits = Names[Kit]()
        self.holders = Names[tuple[str, str]]()
        """The code and the participant's id, for every kit that was ever given, whether or not it is listed."""
        self.gone: dict[str, str] = {}
        """Why each kit left its shelf: dispensed, damaged, expired, missing or doubtful."""
        self.uncounted: list[str] = []
        """The sites whose shelves have been in doubt since a restore or a fault in the log."""
        self.events: dict[int, Sequence[Kit]] = {}
        """The seq of each event that changed the stock, with any kits that it listed."""
        self._shelves: dict[tuple[str, str], list[str]] = {}
        self._good_until: dict[str, date] = {}
        """The last day on which each shelved kit may be given, if it has one. A held kit has `date.min`."""
        self._all_good_until: dict[tuple[str, str], date] = {}
        """The earliest of those days that each shelf has had. Until then, its kits need not be checked one by one."""

    def copy(self) -> "Stock":
        twin = Stock()
        vars(twin).update({name: part.copy() for name, part in vars(self).items()})
        twin._shelves = {place: codes.copy() for place, codes in self._shelves.items()}
        return twin

    def gone_by_shelf(self) -> Counter[tuple[str, str, bool]]:
        """How many kits have left the stock, by site, arm, and whether they were dispensed."""
        gone = (kit for name, kit in self.kits.items() if kit.code in self.gone or name in self.holders)
        return Counter((kit.site, kit.arm, folded(kit.code) in self.holders) for kit in gone)

    def find(self, code: str) -> Kit | None:
        return self.kits.find(code)

    def holder(self, code: str) -> str | None:
        """The id of the participant who was given this kit, even if it has been replaced since."""
        kit = self.find(code)
        held = self.holders.get(folded(kit.code)) if kit else self.holders.find(code)
        return held[1] if held else None

    def shelf(self, site: str, arm: str) -> list[str]:
        """The sorted codes of the kits in stock. Only those that are `usable` may be given."""
        return self._shelves.get((site, arm), [])

    def usable(self, site: str, arm: str, until: date) -> list[str]:
        """The sorted codes of the kits in stock that nobody holds, and that are still good on the day `until`."""
        shelf = self.shelf(site, arm)
        if until <= self._all_good_until.get((site, arm), date.max):
            return shelf
        return [code for code in shelf if until <= self._good_until.get(code, until)]

    def add(self, kits: list[Kit], *, shelve_held: bool) -> None:
        """Log format 1 shelved kits that imported history had given out, and its draws chose among them."""
        for kit in kits:
            self.kits.add(kit.code, kit)
            if folded(kit.code) in self.holders and not shelve_held:
                self.gone[kit.code] = "dispensed"
            else:
                self._shelve(kit)

    def relist(self, kits: list[Kit]) -> None:
        for kit in kits:
            if kit.code not in self.gone:
                self.remove(kit.code, "doubtful")
            self.kits[folded(kit.code)] = kit
            if self.gone[kit.code] == "doubtful":
                self._shelve(kit)

    def give(self, code: str, participant: str, *, must_be_listed: bool = True) -> None:
        """Record who holds a kit. It may be one that was missing or in doubt."""
        kit = self.kits.get(folded(code))
        if kit and self.gone.get(kit.code) in UNACCOUNTED:
            self.gone[kit.code] = "dispensed"
        elif kit or must_be_listed:
            self.remove(code, "dispensed")
        if folded(code) not in self.holders:
            self.holders.add(code, (code, participant))

    def remove(self, code: str, why: str) -> None:
        kit = self.kits[folded(code)]
        if kit.code in self.gone:
            raise ValueError("the kit was no longer in stock")
        self.gone[kit.code] = why
        shelf = self._shelves[kit.site, kit.arm]
        del shelf[bisect_left(shelf, kit.code)]

    def counted(self, site: str, missing: list[str], found: list[str]) -> None:
        for code in missing:
            self.remove(code, "missing")
        for kit in (self.kits[folded(code)] for code in found):
            if self.gone.get(kit.code) != "missing":
                raise ValueError("the kit was not missing")
            self._shelve(kit)
        self.uncounted = [other for other in self.uncounted if other != site]

    def doubt(self, damaged: Iterable[int], sites: Iterable[str]) -> None:
        """If any of the `damaged` events changed the stock, withdraw the kits that they listed and call for a count.

        A damaged list may give a kit the wrong arm, and any damaged event may hide that a kit was given.
        """
        if touched := [self.events[seq] for seq in damaged if seq in self.events]:
            self.uncounted = sorted(sites)
            for kit in (kit for listed in touched for kit in listed):
                if kit.code not in self.gone:
                    self.remove(kit.code, "doubtful")
                elif self.gone[kit.code] == "missing":
                    self.gone[kit.code] = "doubtful"

    def _shelve(self, kit: Kit) -> None:
        place = kit.site, kit.arm
        self.gone.pop(kit.code, None)
        insort(self._shelves.setdefault(place, []), kit.code)
        self._good_until.pop(kit.code, None)
        if until := date.min if folded(kit.code) in self.holders else kit.expiry:
            self._good_until[kit.code] = until
            self._all_good_until[place] = min(until, self._all_good_until.get(place, until))
