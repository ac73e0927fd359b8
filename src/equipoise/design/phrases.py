"""Numbers and lists as they read in a sentence."""

from collections.abc import Iterable


def number(value: float, digits: int = 10) -> str:
    return f"{float(f'{value:.{digits}g}') + 0.0:,.12g}"


def percent(probability: float, digits: int = 10) -> str:
    return f"{number(100 * probability, digits)}%"


def with_the_weight_of(participants: float) -> str:
    count = number(participants, 4)
    return f"with the weight of {count} participant{'' if count == '1' else 's'}"


def listed(items: Iterable[str], word: str = "and") -> str:
    *first, last = items
    return f"{', '.join(first)} {word} {last}" if first else last
