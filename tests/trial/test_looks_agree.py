"""On every kind of design: a past look shows what it logged, and a preview shows what follows."""

import random
import secrets
from contextlib import suppress

import pytest
from msgspec.structs import replace
from pytest import approx

from equipoise.errors import CannotRandomize, Conflict
from equipoise.trial.events import LookTaken, decode
from tests.designs import ARMS, KINDS, PROTOCOLS, VALUES, kind_of_design
from tests.trials import csv, records


def report(trial, made, name, rng):
    values = {key: rng.choice([*VALUES[key], "UNK"]) for key in VALUES if rng.random() < 0.9}
    if "death" in made.outcomes:
        values |= rng.choice([{"death": 0, "death_days": 12}, {"death": 1, "death_days": rng.randint(1, 9)}])
    if values:
        trial.record_outcomes(name, values)


def randomize_as_foreseen(trial, made, name, rng):
    sex, eligible = rng.choice("fm"), rng.choice([None, None, ["A", "B"]])
    covariates = {"age": rng.randint(40, 80)} if made.covariates and rng.random() < 0.8 else None
    before = trial.status()
    foreseen = [arm.next_weight for arm in (before.subgroups[sex] if before.subgroups else before.arms).values()]
    try:
        trial.randomize(name, rng.choice(made.sites), {"sex": sex}, eligible, covariates=covariates)
    except CannotRandomize:
        assert eligible or foreseen == [None] * 3
        return False
    drawn = trial.replay(name)
    assert drawn.method == before.next_method
    if not eligible and drawn.method in ("adaptive", "fixed"):
        assert [weight / 1e9 for weight in drawn.weights.values()] == approx(foreseen, abs=1e-9)
    return True


def upload_as_previewed(trial, rng):
    centres = [rng.uniform(0.3, 0.7) for _ in ARMS]
    draws = csv(
        [f"{arm}.response" for arm in ARMS], *([c + rng.uniform(-0.2, 0.2) for c in centres] for _ in range(60))
    )
    previewed = trial.import_draws(draws, dry_run=True).status
    trial.import_draws(draws)
    assert replace(previewed, hypothetical=False) == trial.status()


def decide_as_previewed(trial, verdict, accept):
    before, foreseen = trial.status(), trial.preview_decision(verdict, accept=accept)
    trial.decide(verdict, accept=accept, reason="The committee met")
    after = trial.status()
    assert foreseen.closes == [arm for arm in ARMS if before.arms[arm].open and not after.arms[arm].open]
    assert foreseen.ends_recruitment == (before.phase != after.phase)


def run_trial(home, clock, made, rng):
    trial = home.start_trial(made)
    if made.masking == "kit":
        kits = [(f"K{arm}{site}{n}", arm, site) for arm in ARMS for site in made.sites for n in range(1, 20)]
        trial.import_kits(csv(("code", "arm", "site"), *kits))
    for number in range(1, 25):
        clock.advance(hours=rng.choice([5, 30]))
        if randomize_as_foreseen(trial, made, f"P{number}", rng):
            report(trial, made, f"P{number}", rng)
        if made.allocation.posterior and number % 5 == 2:
            upload_as_previewed(trial, rng)
        if number % 4 == 0 and (waiting := [each.id for each in trial.status().verdicts if each.fate == "waiting"]):
            decide_as_previewed(trial, waiting[0], rng.random() < 0.5)
        if number == 15 and trial.status().control != "C":
            with suppress(Conflict):
                trial.amend(close_arms=["C"], reason="Withdrawn")
    clock.advance(days=1)
    trial.close("The end")
    return trial


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.campaign) for seed in range(1, 8))])
@pytest.mark.parametrize("kind", KINDS | PROTOCOLS)
def test_each_look_shows_what_it_logged_and_each_preview_what_follows(kind, seed, home, clock, monkeypatch):
    monkeypatch.setattr(secrets, "token_bytes", random.Random(seed).randbytes)
    made = kind_of_design(kind)
    trial = run_trial(home, clock, made, random.Random(seed))

    looks = [(seq, data) for seq, body, _ in records(home, trial) if isinstance(data := decode(body).data, LookTaken)]
    assert looks[-1][1].cause == "final"
    for seq, look in looks:
        shown, tally = trial.status(as_of=seq), look.tallies[made.target.name]
        counted = [sum(sum(g[arm]) if made.target.categorical else g[arm][0] for g in tally) for arm in range(3)]
        assert [arm.observed for arm in shown.arms.values()] == counted
        for level, logged in zip(made.subgroups, look.probabilities_by_subgroup(made.subgroups), strict=True):
            for name, key in (("best", "prob_best"), ("threshold", "prob_beats_threshold")):
                if logged and name in logged:
                    arms = (shown.subgroups[level] if level else shown.arms).values()
                    assert [(getattr(arm, key) or 0) * 1e9 for arm in arms] == approx(logged[name], abs=1)
        tested = {(check.rule, check.subgroup): check.probabilities for check in look.checks}
        for rule in shown.rules:
            for arm, p in rule.probabilities.items() if (rule.rule, rule.subgroup) in tested else ():
                assert p * 1e9 == approx(tested[rule.rule, rule.subgroup][ARMS.index(arm)], abs=1)
        if look.cause == "final":
            assert shown.next_method == "none"
            assert shown.arms == trial.status().arms
    assert trial.audit().findings == []
