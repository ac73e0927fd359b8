"""Checking, storing and reading the joint posterior draws that a statistician uploads."""

from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from equipoise.design import Design
from equipoise.errors import CannotRandomize, Refused, TooLarge
from equipoise.ledger.chain import content_hash
from equipoise.models.uploaded import MOST_DRAWS
from equipoise.stats import JointDraws
from equipoise.trial.requests import DrawTable
from equipoise.trial.state.arms import ArmSet, arm_names

Uploads = Callable[[str], bytes]
"""A function that returns the stored upload with a given hash."""


class _Stored(msgspec.Struct, gc=False):
    """One list of draws for each column."""

    columns: dict[str, list[float]]


def stored_form(table: DrawTable) -> bytes:
    return msgspec.json.encode(_Stored(dict(zip(table.columns, table.values.T.tolist(), strict=True))))


def read_stored(uploads: Uploads, digest: str) -> DrawTable:
    content = uploads(digest)
    if content_hash(content) != digest:
        raise CannotRandomize("The stored draws do not have the hash that the log cites.")
    columns = msgspec.json.decode(content, type=_Stored).columns
    return DrawTable(list(columns), np.array(list(columns.values())).T)


def check_draws(design: Design, table: DrawTable, open_arms: ArmSet) -> None:
    """Refuse impossible values, and draws that lack a column which an open arm needs."""
    if len(table.values) > MOST_DRAWS:
        raise TooLarge(f"There are more than {MOST_DRAWS:,} draws.")
    if not len(table.values):
        raise Refused("There are no draws.")
    terms = _terms(design, table, open_arms)
    problems = [f"column {name} is missing" for name in _missing_columns(design, table, open_arms, terms)]
    spans = {f"{arm}.{name}": target.span for arm in design.arms for name, target in design.targets.items()}
    for column, values in zip(table.columns, table.values.T, strict=True):
        if column not in spans:
            problems.append(f"column {column} is not ARM.OUTCOME")
            continue
        low, high = spans[column]
        for row in np.flatnonzero(~((low <= values) & (values <= high)))[:100].tolist():
            where = f"line {table.lines[row]}" if table.lines else f"draw {row + 1}"
            problems.append(f"{where}: {column} is {values[row]:g}, outside {low:g} to {high:g}")
    if problems:
        raise Refused("The draws were refused, and nothing was stored.", problems)


def joint_draws(design: Design, table: DrawTable, open_arms: ArmSet) -> JointDraws | None:
    """The target's draws[row, arm], or None if an amendment has asked for a column that they lack."""
    terms = _terms(design, table, open_arms)
    if _missing_columns(design, table, open_arms, terms):
        return None
    columns = dict(zip(table.columns, table.values.T, strict=True))
    nothing = np.zeros(len(table.values))
    parts = np.array(
        [[weight * columns.get(f"{arm}.{name}", nothing) for arm in design.arms] for name, weight in terms.items()]
    )
    return JointDraws(parts.sum(0).T, np.abs(parts).max((0, 1)))


def _terms(design: Design, table: DrawTable, open_arms: ArmSet) -> Mapping[str, float]:
    """The target's own column where every open arm has one; otherwise its components, by their weights."""
    target = design.target
    own = {target.name: 1.0}
    if target.weights is None or not _missing_columns(design, table, open_arms, own):
        return own
    return dict(zip(target.components, target.weights, strict=True))


def _missing_columns(design: Design, table: DrawTable, open_arms: ArmSet, terms: Mapping[str, float]) -> list[str]:
    wanted = [f"{arm}.{name}" for arm in arm_names(design, open_arms) for name in terms]
    return [column for column in wanted if column not in table.columns]
