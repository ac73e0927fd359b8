"""A trial in a scratch home, which is driven as its users would drive it."""

import csv
import io
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from equipoise.design import Design, Target, checked_design
from equipoise.errors import Refused
from equipoise.service.home import Home, open_home
from equipoise.service.permissions import Caller, Grant, Role
from equipoise.service.trial import Trial
from equipoise.validation.made_up import MadeUpParticipant, PosteriorDraws, Values, sites_of, strata_of
from equipoise.validation.results import Check, same

SPARE_KITS = 12
UPLOADED_DRAWS = 10_000
SCHEDULE_KEYS = ("update_every", "update_at", "update_every_days")


def variant(design: Design, stopping: Sequence[int] = (), keep: Collection[str] = (), **changes: Any) -> Design:
    """The design with only the stopping rules at these places, so that no other verdict gets in the way.

    `while_waiting` and `min_reported` do not suit every rule, so they are left out unless they are in `keep`. A
    stopping rule is tried without `max_per_arm`, since the outcomes that it needs could fill an arm.
    """
    document = design.document() | changes
    document["stopping"] = [document["stopping"][place] for place in stopping]
    if document["masking"] != "kit":
        document.pop("kit_days", None)
    unused = [key for key in ("while_waiting", "min_reported") if key not in keep]
    if stopping:
        unused.append("max_per_arm")
    else:
        unused += ["binding"] if design.allocation.adaptive else ["binding", *SCHEDULE_KEYS]
    document["allocation"] = {key: value for key, value in document["allocation"].items() if key not in unused}
    return checked_design(document)


def scratch_home(folder: Path) -> Home:
    """Opens a home on a SQLite file of its own, whatever database the environment names."""
    return open_home(folder, database_url=f"sqlite:///{folder / 'ledger.db'}")


@contextmanager
def rehearse(design: Design) -> Iterator["Rehearsal"]:
    with tempfile.TemporaryDirectory() as folder, scratch_home(Path(folder) / "home") as home:
        yield Rehearsal(home, design)


class Rehearsal:
    def __init__(self, home: Home, design: Design) -> None:
        self.home, self.design, self.trial = home, design, home.start_trial(design)
        self.kits: dict[str, tuple[str, str]] = {}
        """The arm and site of each kit that was supplied."""
        self.history: list[Values] = []
        self._read = 0
        for site in sites_of(design):
            self.trial.add_site(site)

    def acting_as(self, role: Role) -> Trial:
        grant = Grant(role, self.design.id, tuple(sites_of(self.design)) if role in ("site", "pharmacist") else ())
        return self.home.trial(self.design.id, Caller(role, "python", (grant,), signer=f"Validation {role}"))

    def supply_kits(self, cases: Iterable[MadeUpParticipant]) -> None:
        if self.design.masking == "kit":
            needed = Counter(case.site for case in cases)
            shelves = [(arm, site) for site, n in needed.items() for arm in self.design.arms * (n + SPARE_KITS)]
            self.kits = {f"K{number:06d}": shelf for number, shelf in enumerate(shelves)}
            rows = [{"code": code, "arm": arm, "site": site} for code, (arm, site) in self.kits.items()]
            self.trial.import_kits(_as_csv(rows))

    def import_history(self, target: Target, by_arm: Sequence[Sequence[Values]]) -> None:
        """Imports participants whose follow-up has passed.

        Every arm goes through the strata and the sites in the same order, so every subgroup sees the same effect.
        """
        design, rows = self.design, self.history
        at = self.home.clock() - timedelta(days=target.follow_up_days + 2)
        factor, sites, rounds = design.subgroup_factor, sites_of(design), list(zip_longest(*by_arm))
        every_stratum = sorted(strata_of(design), key=lambda strata: strata[factor] if factor else "")
        for index, round_of_arms in enumerate(rounds):
            strata = every_stratum[index * len(every_stratum) // len(rounds)]
            site = sites[index * len(sites) // len(rounds)]
            for arm, values in zip(design.arms, round_of_arms, strict=True):
                if values is not None:
                    who = {"participant": f"H{len(rows) + 1}", "site": site, "arm": arm, "randomized_at": at}
                    rows.append(who | strata | {name: _spelled(target, name, value) for name, value in values.items()})
        self.trial.import_history(_as_csv(rows))

    def upload_if_external(self, target: Target, sample: PosteriorDraws | None) -> PosteriorDraws | None:
        """Uploads the draws if the design's posterior is external. Returns the posterior that the trial now has."""
        if not (sample and self.design.allocation.posterior and target is self.design.target):
            return sample
        draws = np.clip(sample.draws[:UPLOADED_DRAWS], *target.span)
        columns = [f"{arm}.{target.name}" for arm in self.design.arms]
        self.trial.import_draws(_as_csv([dict(zip(columns, row, strict=True)) for row in draws.tolist()]))
        return PosteriorDraws(draws, draws.var(0).tolist())

    def new_events(self) -> list[dict[str, Any]]:
        """The data of each event that was stored since the last call, read straight from the database."""
        bodies = [body for _, body, _ in self.home.ledger.read(f"trial/{self.design.id}", self._read)]
        self._read += len(bodies)
        return [json.loads(body)["data"] for body in bodies]


def audit_check(trial: Trial) -> Check:
    return same("Faults that the audit finds", "none", "; ".join(f.message for f in trial.audit().findings) or "none")


def answer_to(request: Callable[[], object]) -> str:
    try:
        request()
    except Refused:
        return "refused"
    return "answered"


def _spelled(target: Target, name: str, value: object) -> object:
    """Writes a binary outcome as a word, since the design's codes may give 0 and 1 other meanings."""
    is_binary = name in target.components and target.components[name].type == "binary"
    return ("yes" if value else "no") if is_binary else value


def _as_csv(rows: Sequence[Mapping[str, object]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
