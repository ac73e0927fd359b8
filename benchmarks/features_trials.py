"""The trials that features.py times, and the features that it times in each.

A scenario is two functions: one builds the trial, and the other gives its features by name. A feature is a function
of the turn's number. It makes whatever input that turn needs, which is not timed, and returns the Calls to time.
"""

import random
from datetime import timedelta
from functools import partial

import openpyxl
import tomli_w

from benchmarks import features_calls as calls
from benchmarks.features_calls import REASON, SIGNED, WHY, Calls, get, importing, post, same_each_turn
from benchmarks.trials import EXAMPLES, enrol, large_design
from equipoise.design import checked_design, load_design
from equipoise.validation import validate
from tests.trials import csv, merged

WEEKS = 50
SITES = [f"site-{number}" for number in range(1, 21)]
KIT_SITES = SITES[:5]


def example(name, **changes):
    return checked_design(merged(load_design(EXAMPLES / f"{name}.toml").document(), changes))


def recruit(home, clock, trial, size):
    for week in range(WEEKS):
        enrol(home, trial, size // WEEKS, seed=week)
        clock.advance(weeks=1)


def history(design, size, until):
    """A history file for a design whose one outcome is `response`. Its participants came in the year before `until`."""
    chance, rows = random.Random(size), []
    for number in range(1, size + 1):
        at = until - timedelta(days=365 * (1 - number / size))
        row = {"participant": f"P-{number:07d}", "site": chance.choice(design.sites), "arm": chance.choice(design.arms)}
        row |= {factor: chance.choice(levels) for factor, levels in design.strata.items()}
        row |= {name: round(chance.uniform(*covariate.range), 1) for name, covariate in design.covariates.items()}
        rows.append(row | {"randomized_at": at.isoformat(), "response": int(chance.random() < 0.35)})
    return csv(rows[0].keys(), *(row.values() for row in rows))


def take_over(home, design, size):
    """Start a trial from its history, and draw one more participant, which takes a look."""
    trial = home.start_trial(design)
    trial.import_history(history(design, size, home.clock()))
    trial.randomize("first", design.sites[0], {factor: levels[0] for factor, levels in design.strata.items()})


def written(path, content):
    path.write_bytes(content)
    return path


def build_utility(home, clock, size):
    trial = home.start_trial(large_design(size, "utility", update_every=max(size // 100, 30)))
    recruit(home, clock, trial, size)


def utility(home, size, folder):
    """Three arms and a utility, in follow-up"""
    trial, last, out = home.trial("utility"), f"P-{size:07d}", folder / "out"
    rows = [("participant", "response"), *((f"P-{n:07d}", n % 2) for n in range(1, size + 1))]
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(folder / "outcomes.xlsx")
    table = written(folder / "outcomes.csv", csv(*rows))

    def site_arms(turn):
        if trial.overview().phase != "closed":
            trial.close(REASON)
        request = get(trial, "site-arms/leeds")
        return Calls(partial(trial.site_arms, "leeds"), ["site", "arms", trial.id, "leeds"], request)

    return {
        "status": calls.status(trial, "response"),
        "replay": calls.replay(trial, last),
        "replay --corrected": same_each_turn(
            partial(trial.replay_corrected, last),
            ["replay", trial.id, last, "--corrected"],
            get(trial, f"corrected-decisions/{last}"),
        ),
        "import outcomes --dry-run": lambda turn: importing(trial, "outcomes", table, dry_run=True),
        "the same, from a workbook": lambda turn: importing(trial, "outcomes", folder / "outcomes.xlsx", dry_run=True),
        "audit": calls.audit(trial),
        "audit --report": same_each_turn(
            trial.audit_report, ["audit", trial.id, "--report", out], get(trial, "audit/report")
        ),
        "export --csv": calls.export(trial, "csv", out),
        "export --bundle": calls.export(trial, "bundle", out),
        "analyze": same_each_turn(trial.analyze, ["analyze", trial.id], get(trial, "analysis")),
        "site arms, once it is closed": site_arms,
    }


def build_regression(home, clock, size):
    model = {"adjust": {"severity": 1, "age": 1}, "site": {"scale": 0.5}, "time": {"participants": size // 10}}
    design = example(
        "four-arm-time",
        id="regression",
        max_participants=2 * size,
        sites=SITES,
        strata={"severity": ["mild", "moderate", "severe"]},
        covariates={"age": {"unit": "years", "range": [18, 95], "centre": 60, "scale": 10}},
        outcomes={"response": {"model": model}},
        allocation={"update_every": size // 2, "binding": False},
    )
    take_over(home, design, size)


def regression(home, size, folder):
    """A logistic regression on four arms, age, severity, time and 20 sites"""
    trial = home.trial("regression")
    return {
        "randomize, between looks": calls.randomize(trial, SITES[0], {"severity": "mild"}, {"age": 71}),
        "trial look": calls.look(trial, "response"),
        "status, with the model's report": calls.status(trial, "response"),
        "replay": calls.replay(trial, "first"),
        "export --stan": calls.export(trial, "stan", folder / "stan"),
    }


def build_platform(home, clock, size):
    design = example(
        "platform",
        max_participants=2 * size,
        outcomes={"death": {"model": {"time": {"participants": size // 10}}}},
        allocation={"burn_in": size // 5, "update_every": size // 5, "while_waiting": "continue"},
    )
    recruit(home, clock, home.start_trial(design), size)


def platform(home, size, folder):
    """The platform example: a regression with two subgroups, after five looks"""
    trial = home.trial("platform")
    return {
        "audit": calls.audit(trial),
        "trial look": calls.look(trial, "death"),
        "status": calls.status(trial, "death"),
        "trial close --dry-run": calls.preview_close(trial, "death"),
    }


def build_futility(home, clock, size):
    """The looks and the maximum of examples/esett.toml are scaled, so that its first look comes at `size`."""
    looks = [size, size * 7 // 5]
    rules = [rule | {"looks": looks} for rule in example("esett").document()["stopping"][:-1]]
    futility = {"when": "predicted_win", "horizon": "max", "below": 0.05, "needs": "all", "then": "stop"}
    rules.append(futility | {"at": "interim"})
    allocation = {"burn_in": size // 2, "update_at": looks, "binding": False}
    take_over(home, example("esett", max_participants=size * 9 // 5, allocation=allocation, stopping=rules), size)


def futility(home, size, folder):
    """Three arms with predictive futility, a little over half way"""
    trial = home.trial("esett")
    return {"trial look": calls.look(trial, "response"), "status": calls.status(trial, "response")}


def kit_list(design, prefix, on_each_shelf):
    shelves = [(arm, site) for arm in design.arms for site in design.sites] * on_each_shelf
    rows = ((f"{prefix}-{n}", arm, site, f"LOT-{n // 500}", "2099-01-31") for n, (arm, site) in enumerate(shelves))
    return csv(("code", "arm", "site", "lot", "expiry"), *rows)


def build_kits(home, clock, size):
    """Its rule is sure to give a verdict, which then waits."""
    design = example(
        "four-arm",
        id="kits",
        max_participants=2 * size,
        sites=KIT_SITES,
        masking="kit",
        allocation={"max_share": 0.4, "binding": False, "while_waiting": "continue"},
        stopping=[{"when": "best", "below": 0.24, "then": "drop"}],
    )
    trial = home.start_trial(design)
    trial.import_kits(kit_list(design, "K", size // 10 + 30))
    recruit(home, clock, trial, size)


def kits(home, size, folder):
    """Four arms masked by kits, at five sites, with a verdict waiting"""
    trial, site = home.trial("kits"), KIT_SITES[0]
    verdict = next(each.id for each in trial.status().verdicts if each.fate == "waiting")
    at_the_site = (each.participant for each in trial.participants(site, limit=100).participants)

    def in_stock():
        return [code for shelf in trial.kit_stock() if shelf.site == site for code in shelf.codes]

    def count(turn):
        codes = in_stock()[1:]
        request = post(trial, "kits/counts", {"site": site, "codes": codes})
        return Calls(
            partial(trial.count_kits, site, codes), ["kit", "count", trial.id, "--site", site, *codes], request
        )

    def retire(turn):
        code = in_stock()[-1]
        return Calls(
            partial(trial.retire_kits, [code], "damaged"),
            ["kit", "retire", trial.id, code, "--condition", "damaged"],
            post(trial, "kits/retirements", {"codes": [code], "condition": "damaged"}),
        )

    def replace(turn):
        whom = next(at_the_site)
        request = post(trial, "kits/replacements", {"participant": whom, "reason": REASON}, "site", site)
        return Calls(partial(trial.replace_kit, whom, REASON), ["kit", "replace", trial.id, whom, *WHY], request)

    def unblind(turn):
        whom = next(at_the_site)
        request = post(trial, "unblindings", {"participant": whom} | SIGNED, "site", site)
        return Calls(partial(trial.unblind, whom, REASON), ["participant", "unblind", trial.id, whom, *WHY], request)

    def unblind_for_safety(turn):
        whom = next(at_the_site)
        return Calls(
            partial(trial.unblind_for_safety, whom, REASON),
            ["participant", "unblind", trial.id, whom, "--for-safety", *WHY],
            post(trial, "safety-unblindings", {"participant": whom} | SIGNED, "safety"),
        )

    def amend(turn):
        document = trial.design().document() | {"max_participants": 2 * size + turn}
        file = written(folder / "amended.toml", tomli_w.dumps(document).encode())
        return Calls(
            partial(trial.amend, checked_design(document), reason=REASON),
            ["trial", "amend", trial.id, file, *WHY],
            post(trial, "amendments", {"design": document} | SIGNED),
        )

    def import_kits(turn):
        file = written(folder / "kits.csv", kit_list(trial.design(), f"M{turn}", size // 20))
        return importing(trial, "kits", file)

    return {
        "randomize": calls.randomize(trial, site),
        "kit stock": same_each_turn(trial.kit_stock, ["kit", "stock", trial.id], get(trial, "kits")),
        "kit count": count,
        "kit retire": retire,
        "kit replace": replace,
        "participant unblind": unblind,
        "participant unblind --for-safety": unblind_for_safety,
        "participant list --search, for safety": same_each_turn(
            partial(trial.participants, search="K-77"),
            ["participant", "list", trial.id, "--search", "K-77"],
            get(trial, "participants", "safety", search="K-77"),
        ),
        "trial verdict accept --dry-run": same_each_turn(
            partial(trial.preview_decision, verdict, accept=True),
            ["trial", "verdict", "accept", trial.id, verdict, "--dry-run"],
            post(trial, "previews/verdicts", {"verdict": verdict, "accept": True}, "committee"),
        ),
        "trial end-recruitment --dry-run": same_each_turn(
            trial.preview_end_recruitment,
            ["trial", "end-recruitment", trial.id, "--dry-run"],
            post(trial, "previews/end-recruitment"),
        ),
        "trial close --dry-run": calls.preview_close(trial, "response"),
        "trial amend --close-arm --dry-run": same_each_turn(
            partial(trial.preview_amendment, close_arms=["D"]),
            ["trial", "amend", trial.id, "--close-arm", "D", "--dry-run"],
            post(trial, "previews/amendments", {"close_arms": ["D"]}),
        ),
        "trial amend": amend,
        "import kits, one for each participant": import_kits,
    }


def build_external(home, clock, size):
    document = large_design(2 * size, posterior="external", binding=False).document()
    del document["allocation"]["update_every"]
    design = checked_design(document | {"id": "external"})
    home.start_trial(design).import_history(history(design, size, home.clock()))


def external(home, size, folder):
    """Four arms whose history and posterior draws come from elsewhere"""
    trial = home.trial("external")
    design = trial.design()
    earlier = written(folder / "history.csv", history(design, size, home.clock()))

    def import_history(turn):
        return importing(home.start_trial(design.model_copy(update={"id": f"new-{turn}"})), "history", earlier)

    def import_draws(turn):
        chance = random.Random(turn)
        rows = ([f"{chance.betavariate(35, 65):.6f}" for _ in design.arms] for _ in range(4 * size))
        file = written(folder / "draws.csv", csv([f"{arm}.response" for arm in design.arms], *rows))
        return importing(trial, "draws", file)

    return {"import history": import_history, "import draws, four for each participant": import_draws}


def validation(home, size, folder):
    """The utility example, with room for that many"""
    design = example("utility", max_participants=max(size, 600))
    file = written(folder / "validated.toml", tomli_w.dumps(design.document()).encode())
    return {"validate": same_each_turn(partial(validate, design), ["validate", file], None)}


SCENARIOS = [
    (build_utility, utility),
    (build_regression, regression),
    (build_platform, platform),
    (build_futility, futility),
    (build_kits, kits),
    (build_external, external),
    (lambda home, clock, size: None, validation),
]
