"""A cell of a file, and what a workbook shows for a number that has a format."""

import re
from dataclasses import dataclass
from functools import lru_cache

TOKEN = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].|general|.', re.IGNORECASE | re.DOTALL)
COLOUR = re.compile(r"\[(?:black|blue|cyan|green|magenta|red|white|yellow|color ?\d+)]", re.IGNORECASE)
PLACEHOLDERS = ("0", "#", "?")


@dataclass(frozen=True)
class Formatted:
    """A workbook's number that has a number format.

    `text` is what the sheet shows, if `is_exact`. `amount` is the number as a measurement, at full precision.
    It is None if the format changes its meaning, as a percentage does.
    """

    text: str
    amount: float | None
    is_exact: bool = True


Cell = str | float | Formatted
"""A float is a number that a workbook stores with no format, so it has no spelling to misread."""


def text_of(cell: Cell) -> str:
    """A cell as text. A number with more digits than a workbook keeps is written with an exponent."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, Formatted):
        return cell.text
    if abs(cell) >= 1e15:
        return f"{cell:.16e}"
    return str(int(cell)) if cell.is_integer() else repr(cell)


def formatted(number: float, number_format: str) -> Cell:
    """Apply an Excel number format. One that rounds, or that is not understood, gives a cell that is not exact."""
    sections = _sections(number_format)
    index = 0
    if number < 0 and len(sections) > 1:
        index = 1
    elif number == 0 and len(sections) > 2:
        index = 2
    tokens = sections[index]
    if "%" in tokens:
        return Formatted(f"{number * 100:.15g}%", None)
    conditional = any(token[:2] in ("[=", "[<", "[>") for section in sections for token in section)
    in_thousands = re.search(r"[0#?],+(?![,0#?])", "".join(token[0] for token in tokens))
    changes_meaning = conditional or in_thousands
    text = None if changes_meaning or abs(number) >= 1e15 else _shown(abs(number), tokens)
    if text is None or (number and not text):
        return Formatted(f"{text_of(number)} in the format {number_format}", None if changes_meaning else number, False)
    if not re.search(r"\d", text) and number == 0:  # accounting formats show zero as a dash, or as nothing
        return Formatted(text if re.search(r"[^\W\d]", text) else "0", number)
    return Formatted(("-" if number < 0 and index == 0 else "") + text, number)


@lru_cache(maxsize=256)
def _sections(number_format: str) -> list[list[str]]:
    """The tokens of the formats for positive numbers, negative numbers and zero."""
    sections: list[list[str]] = [[]]
    for token in TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        elif not COLOUR.fullmatch(token) and token[0] not in "_*":
            sections[-1].append(token)
    return [section for at, section in enumerate(sections) if at == 0 or "@" not in section]


def _shown(number: float, tokens: list[str]) -> str | None:
    """The text that a format's tokens give for a number that is not negative, or None if it would not be exact."""
    if {"E", "e"} & set(tokens) and {"+", "-"} & set(tokens):  # scientific notation
        return None
    if "?" in tokens and "/" in tokens:  # a fraction
        return None
    point = tokens.index(".") if "." in tokens else len(tokens)
    if not any(token in PLACEHOLDERS for token in tokens):
        return "".join(text_of(number) if token.lower() in ("general", "@") else _literal(token) for token in tokens)
    places = sum(token in PLACEHOLDERS for token in tokens[point:])
    fixed = f"{number:.{places}f}"
    if float(fixed) != number:
        return None
    whole, _, fraction = fixed.partition(".")
    whole = whole.lstrip("0")
    if "," in tokens[:point] and whole:
        whole = f"{int(whole):,}"
    before = _filled([token for token in reversed(tokens[:point]) if token != ","], list(whole))
    after = _filled(tokens[point:], list(reversed(fraction.rstrip("0"))))
    return "".join([*reversed(before), *after]).strip()


def _filled(tokens: list[str], digits: list[str]) -> list[str]:
    """Put the digits in the placeholders, working outwards from the point. The last placeholder takes the rest."""
    last = max((at for at, token in enumerate(tokens) if token in PLACEHOLDERS), default=-1)
    parts = []
    for at, token in enumerate(tokens):
        if token not in PLACEHOLDERS:
            parts.append(_literal(token))
        elif not digits:
            parts.append("0" if token == "0" else "")
        else:
            parts.append("".join(digits) if at == last else digits.pop())
    return parts


def _literal(token: str) -> str:
    if token.startswith("[$"):  # a currency sign, then a locale
        return token[2:-1].partition("-")[0]
    return token[1:] if token.startswith("\\") else token.strip('"')
