"""How each arm looks in a plot, by its place in the design.

The seven colours are Okabe and Ito's, without their yellow, which is too pale for a line on white. People with
any common colour blindness can tell them apart. Later arms take the same colours with another dash and marker.
"""

from typing import NamedTuple

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
DASHES = ("solid", "dashed", "dotted")
MARKERS = ("o", "s", "^")
HATCHES = ("", "////", "....")

INK, MUTED, RULE = "#1b2430", "#566070", "#d5d9df"


class ArmStyle(NamedTuple):
    """The fields are named as matplotlib names them."""

    color: str
    linestyle: str
    marker: str
    hatch: str


def arm_style(index: int) -> ArmStyle:
    lap, place = divmod(index % (len(COLOURS) * len(DASHES)), len(COLOURS))
    return ArmStyle(COLOURS[place], DASHES[lap], MARKERS[lap], HATCHES[lap])
