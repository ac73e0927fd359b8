"""Turns matplotlib figures into SVG that can be put inside any page, whatever its content security policy."""

import io
import re
import threading
import warnings
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from equipoise.reports.palette import INK, MUTED, RULE

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure

WIDTH = 7.0
"""Inches: the width of the text on a printed page."""

STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "equipoise",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": RULE,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "lines.linewidth": 1.4,
    "legend.frameon": False,
}

_settings_lock = threading.Lock()
"""matplotlib's settings and fonts are shared by the whole process."""


def svg(draw: Callable[["Figure"], object], label: str, height: float = 3.0, width: float = WIDTH) -> Markup:
    """Calls `draw` on a new figure of that size in inches. `label` is what a screen reader says for it.

    Text is never read as mathematics. The browser sets it, so that any writing system shows.
    """
    import matplotlib.style
    from matplotlib.figure import Figure

    text = io.StringIO()
    with _settings_lock, matplotlib.style.context(["default", STYLE]):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = Figure((width, height), layout="constrained")
        draw(figure)
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return _inline(text.getvalue(), label)


def legend(figure: "Figure", handles: Sequence["Artist"], labels: Sequence[str]) -> None:
    """Puts a legend under the plot, in as many columns as fit. The figure grows to make room."""
    width, height = figure.get_size_inches()
    columns = max(1, min(len(labels), int(width / (0.6 + 0.072 * max(map(len, labels))))))
    figure.set_size_inches(width, height + 0.19 * -(-len(labels) // columns))
    # Named afterwards, since matplotlib hides a label that begins with an underscore.
    shown = figure.legend(handles, ["x"] * len(labels), loc="outside lower center", ncols=columns, handlelength=2.4)
    for text, label in zip(shown.get_texts(), labels, strict=True):
        text.set_text(label)


def _inline(document: str, label: str) -> Markup:
    """Ids get a prefix, so that figures can share a page. Styles become attributes, which no policy blocks."""
    prefix = "f" + sha256((label + document).encode(errors="replace")).hexdigest()[:8]
    box, content = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', document, re.DOTALL)[0]

    def rewritten(found: re.Match[str]) -> str:
        tag = re.sub(r'( id="|href="#|url\(#)', rf"\1{prefix}-", found[0])
        return re.sub(r'style="([^"]*)"', _attributes, tag)

    content = re.sub(r"<[^>]*>", rewritten, re.sub(r"<style.*?</style>", "", content, flags=re.DOTALL))
    shared = 'font-family="Arial, Helvetica, sans-serif" stroke-linejoin="round" stroke-linecap="butt"'
    return Markup(f'<svg class="plot" role="img" aria-label="{escape(label)}" {box} {shared}>{content}')


def _attributes(style: re.Match[str]) -> str:
    spelled_out = re.sub(r"font: (?:\D*(\d00) )?[^;]*?([\d.]+px)[^;]*", _font, style[1])
    pairs = re.findall(r"([\w-]+): *([^;]+)", spelled_out)
    return " ".join(f'{name}="{value}"' for name, value in pairs if name not in ("font-family", "white-space"))


def _font(shorthand: re.Match[str]) -> str:
    """matplotlib before 3.10 writes this shorthand, which has no attribute."""
    return f"font-weight: {shorthand[1] or 400}; font-size: {shorthand[2]}"
