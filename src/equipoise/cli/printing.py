"""Printing a command's answer, as lines for people or as one JSON value. Users' text is never read as markup."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self, TextIO

from equipoise.errors import Refused

GOOD, BAD, NOTE, HEADING = "bold green", "bold red", "yellow", "bold"
ABSENT = "-"
WIDEST_PROSE = 100
PRINTABLE_SPACING = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZWNJ}\N{ZWJ}"


@dataclass
class Page:
    """The lines of an answer, each with its style on a terminal. Only a `paragraph` is wrapped, between words."""

    lines: list[tuple[str, str]] = field(default_factory=list)

    def line(self, text: str = "", style: str = "") -> Self:
        self.lines.append((printable(text), style))
        return self

    def heading(self, text: str, style: str = HEADING) -> Self:
        return (self.line() if self.lines else self).line(text, style)

    def paragraph(self, text: str, style: str = "", indent: str = "  ") -> Self:
        width = min(shutil.get_terminal_size().columns, WIDEST_PROSE) if sys.stdout.isatty() else sys.maxsize
        wrapper = textwrap.TextWrapper(width, indent, " " * len(indent), break_long_words=False, break_on_hyphens=False)
        self.lines += ((line, style) for line in wrapper.wrap(printable(text)))
        return self

    def fields(self, values: Mapping[str, object]) -> Self:
        """Add a line for each name and its value. A value of None is left out."""
        given = {name: value for name, value in values.items() if value is not None}
        width = max((len(name) for name in given), default=0)
        for name, value in given.items():
            self.line(f"  {name:{width}}  {cell(value)}")
        return self

    def table(self, headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Self:
        """The first `left` columns are aligned left, and the others right."""
        from rich.cells import cell_len

        grid = [[printable(cell(value)) for value in row] for row in (headers, *rows)]
        widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
        for number, row in enumerate(grid):
            gaps = [" " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)]
            cells = [text + gaps[index] if index < left else gaps[index] + text for index, text in enumerate(row)]
            self.lines.append((("  " + "  ".join(cells)).rstrip(), "" if number else "cyan"))
        return self

    def extend(self, other: "Page") -> Self:
        self.line().lines.extend(other.lines)
        return self


@dataclass(frozen=True)
class Answer:
    """What a command returns. `value` is printed under --json, and `page` otherwise.

    `fault` is set if a check found a fault. `afterwards` is work that runs once the answer has been printed.
    """

    value: object
    page: Page
    fault: bool = False
    afterwards: Callable[[], None] | None = None


def printable(text: str) -> str:
    """Escape control characters, so that users' text can neither control the terminal nor add a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in PRINTABLE_SPACING else ascii(each)[1:-1] for each in text)


def cell(value: object) -> str:
    match value:
        case None:
            return ABSENT
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:.4f}" if value == 0 or abs(value) >= 0.001 else f"{value:.2e}"
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        case tuple():
            return " to ".join(map(cell, value))
        case list():
            return ", ".join(map(cell, value)) or ABSENT
        case dict():
            return ", ".join(f"{name}={cell(each)}" for name, each in value.items()) or ABSENT
    return str(value)


def chance(probability: float | None) -> str | None:
    """Format a probability with four decimals. It is never shown as 0 or 1, since those come only from rounding."""
    if probability is None:
        return None
    if probability < 0.0001:
        return "<0.0001"
    return ">0.9999" if probability > 0.9999 else f"{probability:.4f}"


def share(weight: float | None) -> str | None:
    """Format an allocation weight, which can be exactly 0 or 1."""
    return f"{weight:.4f}" if weight in (0, 1) else chance(weight)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def show(answer: Answer, *, as_json: bool) -> None:
    """Print the answer. A closed pipe is ignored, since the command has been carried out."""
    try:
        if not as_json:
            _print(answer.page, sys.stdout)
        elif answer.value is not None:
            _write(_json(answer.value), sys.stdout)
    except BrokenPipeError:
        pass
    except OSError as error:
        raise Refused(f"The command was carried out, but its answer cannot be written: {error.strerror}.") from None


def complain(refusal: Refused, *, as_json: bool) -> None:
    first, *rest = str(Refused(printable(refusal.message), map(printable, refusal.problems))).split("\n")
    with suppress(OSError):
        _print(Page([(f"equipoise: {first}", BAD), *((line, "") for line in rest)]), sys.stderr)
    if as_json:
        value = {
            "error": type(refusal).__name__,
            "message": refusal.message,
            "problems": refusal.problems,
            "code": refusal.code,
            "field": refusal.field,
        }
        with suppress(OSError):
            _write(json.dumps(value, indent=2) + "\n", sys.stdout)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yields a function to call with (done, total), or None if standard error is not a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _json(value: object) -> str:
    """msgspec encodes the results' types, and writes NaN as null. `json` then indents, and escapes non-ASCII text."""
    import msgspec

    return json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2) + "\n"


def _print(page: Page, stream: TextIO) -> None:
    if not stream.isatty():
        return _write("".join(f"{text}\n" for text, _ in page.lines), stream)
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    with console.capture() as styled:
        for text, style in page.lines:
            console.print(Text(text, style))
    return _write(styled.get(), stream)


def _write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would fail again as it exits
        raise
