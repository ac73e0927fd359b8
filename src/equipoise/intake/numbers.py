"""Numbers as different countries write them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from equipoise.design.files import shown
from equipoise.errors import Refused
from equipoise.intake.cells import Cell, Formatted, text_of

TYPOGRAPHIC = str.maketrans("\u2212\u2013", "--") | {0xFEE0 + ord(sign): ord(sign) for sign in "+,-.0123456789"}
"""Minus signs, and the full-width forms of East Asian keyboards."""
AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
FRACTION = re.compile(r"[+-]?[0-9]*([.,])[0-9]+(?:[eE][+-]?[0-9]+)?")
GROUPED = re.compile(
    r"(?P<whole>[+-]?[1-9][0-9]{0,2}(?P<group>[.,' \u2019\u00a0\u202f])[0-9]{3}(?:(?P=group)[0-9]{3})*)"
    r"(?:(?!(?P=group))(?P<mark>[.,])(?P<fraction>[0-9]+))?"
)


@dataclass(frozen=True)
class Decimals:
    """Reads numbers. `stated` is the decimal mark that the user gave, and `evident` the one that the file shows."""

    stated: str | None
    evident: str | None

    def plain(self, cell: Cell) -> str:
        """The number with a decimal point and no grouping. Text that is no number is left for the trial to refuse."""
        if isinstance(cell, Formatted) and cell.amount is not None:
            return text_of(cell.amount)
        if not isinstance(cell, str):
            return text_of(cell)
        text = cell.strip().translate(TYPOGRAPHIC)
        if ambiguous := AMBIGUOUS.fullmatch(text):
            if ambiguous[1] == (self.stated or self.evident):
                return text.replace(",", ".")
            if self.stated:
                return text.replace(ambiguous[1], "")
            raise Refused(
                f"{shown(text)} could be {float(text.replace(',', '.')):g} or {text.replace(ambiguous[1], '')}; "
                'say which mark is the decimal one with --decimal "," or --decimal "."'
            )
        if fraction := FRACTION.fullmatch(text):
            self._require(fraction[1], text)
            return text.replace(",", ".")
        if grouped := GROUPED.fullmatch(text):
            self._require(grouped["mark"], text)
            whole = grouped["whole"].replace(grouped["group"], "")
            return f"{whole}.{grouped['fraction']}" if grouped["mark"] else whole
        return text

    def _require(self, mark: str | None, text: str) -> None:
        if mark and self.stated and mark != self.stated:
            raise Refused(f'{shown(text)} does not fit --decimal "{self.stated}"')


def decimals_of(columns: Iterable[Iterable[Cell]], separator: str | None, stated: str | None) -> Decimals:
    """Find the file's decimal mark from its numbers and its separator.

    That can show that the mark in 1,500 or 1.500 is decimal. It is never taken to show that the mark groups
    thousands.
    """
    texts = {cell.strip().translate(TYPOGRAPHIC) for column in columns for cell in set(column) if isinstance(cell, str)}
    marks = {found[1] for text in texts if (found := FRACTION.fullmatch(text)) and not AMBIGUOUS.fullmatch(text)}
    marks |= {found["mark"] for text in texts if (found := GROUPED.fullmatch(text)) and found["mark"]}
    if marks == {","} and separator != ",":
        return Decimals(stated, ",")
    if marks == {"."} or (not marks and separator != ";"):
        return Decimals(stated, ".")
    return Decimals(stated, None)
