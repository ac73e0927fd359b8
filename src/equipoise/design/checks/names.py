"""Checks that a design's names can be told apart by people, in files and on the command line."""

from collections.abc import Collection, Iterator

from equipoise.design.files import key_of, shown
from equipoise.design.model import Design
from equipoise.design.problems import Problems, distinct, known, printable

RESERVED = ("utility", "participant", "site", "arm", "randomized_at")


def name_checks(design: Design) -> Iterator[Problems]:
    for check in (
        _title,
        _kits,
        _arms,
        _control,
        _sites,
        _eligibility,
        _strata,
        _covariates,
        _outcome_names,
        _outcome_fields,
    ):
        yield check(design)


def _title(design: Design) -> Problems:
    yield from printable("title", design.title)


def _kits(design: Design) -> Problems:
    if design.kit_days is not None and design.masking != "kit":
        yield 'kit_days: would have no effect unless masking = "kit"; leave it out'


def _arms(design: Design) -> Problems:
    yield from distinct("arms", design.arms)
    for arm in design.arms:
        if "," in arm:
            yield f"arms: {shown(arm)} has a comma, which separates arms on the command line"


def _control(design: Design) -> Problems:
    if design.control is not None:
        yield from known("control", [design.control], design.arms, "an arm")


def _sites(design: Design) -> Problems:
    yield from distinct("sites", design.sites)


def _eligibility(design: Design) -> Problems:
    seen = set()
    for index, subset in enumerate(design.eligibility):
        key = key_of("eligibility", index)
        yield from distinct(key, subset)
        if len(subset) < 2:
            yield f"{key}: needs two or more arms to randomize between"
        if frozenset(subset) in seen:
            yield f"{key}: repeats an earlier subset"
        seen.add(frozenset(subset))
        yield from known(key, subset, design.arms, "an arm")


def _strata(design: Design) -> Problems:
    yield from _column_names("strata", design.strata)
    for factor, levels in design.strata.items():
        yield from distinct(key_of("strata", factor), levels)
    outcomes = {name.casefold() for name in design.outcomes}
    for factor in design.strata:
        if factor.casefold() in outcomes:
            yield f"{key_of('strata', factor)}: an outcome has the same name"


def _covariates(design: Design) -> Problems:
    yield from _column_names("covariates", design.covariates)
    taken = {name.casefold() for name in (*design.outcomes, *design.strata)}
    for name, covariate in design.covariates.items():
        key, (low, high) = key_of("covariates", name), covariate.range
        yield from printable(f"{key}.unit", covariate.unit)
        if name.casefold() in taken:
            yield f"{key}: an outcome or a stratification factor has the same name"
        if low >= high:
            yield f"{key}.range: must be [lowest, highest]"
        elif not low <= covariate.centre <= high:
            yield f"{key}.centre: must lie in the covariate's range, {low:g} to {high:g}"


def _outcome_fields(design: Design) -> Problems:
    taken = {name.casefold() for name in (*design.outcomes, *design.strata, *design.covariates)}
    for name, outcome in design.outcomes.items():
        for field in outcome.fields(name):
            if field != name and field.casefold() in taken:
                yield f"{key_of('outcomes', name)}: is reported with {field}, so nothing else can have that name"


def _outcome_names(design: Design) -> Problems:
    yield from _column_names("outcomes", design.outcomes)
    if design.allocation.posterior:
        columns = (f"{arm}.{name}" for arm in set(design.arms) for name in design.outcomes)
        if len(set(columns)) < len(set(design.arms)) * len(design.outcomes):
            yield "outcomes: two columns of draws would have the same ARM.OUTCOME name; leave out the dots"


def _column_names(key: str, names: Collection[str]) -> Problems:
    """Factors and outcomes are columns of an import, and NAME=VALUE on the command line."""
    yield from distinct(key, names)
    for name in names:
        if name.casefold() in RESERVED:
            yield f"{key_of(key, name)}: the names {', '.join(RESERVED)} are reserved; choose another"
        if "=" in name:
            yield f"{key_of(key, name)}: a name cannot have =, which ends it on the command line"
