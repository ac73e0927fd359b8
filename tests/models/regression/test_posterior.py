"""What a regression makes of a look's data: batches, periods, concurrent participants, predictions and the audit."""

import hashlib
import struct
from dataclasses import fields, replace

import numpy as np
import pytest
from scipy import special

from equipoise.design import checked_design
from equipoise.design.regression import TimeTrend
from equipoise.models.dataset import Outlook
from equipoise.models.regression.participants import periods
from equipoise.models.seam import Forecast, Margin, Scope
from equipoise.stats.glm import integral
from tests.models.regression.cases import (
    EVERY_TERM,
    OUTCOMES,
    dataset_of,
    design_of,
    document_of,
    everyone,
    posterior_of,
    simulated,
)

LONGER_PERIODS = EVERY_TERM | {"time": {"participants": 20, "scale": 0.3}}


def part_of(dataset, row, columns=slice(None)):
    def part(array):
        if isinstance(array, dict):
            return {name: part(each) for name, each in array.items()}
        return None if array is None else array[row : row + 1, columns]

    return replace(dataset, **{field.name: part(getattr(dataset, field.name)) for field in fields(dataset)})


@pytest.mark.parametrize("kind", OUTCOMES)
def test_a_batch_equals_its_rows_run_singly(kind):
    design, sizes = design_of(kind, 3, **LONGER_PERIODS), [60, 0, 25, 59]
    dataset = simulated(kind, 60, seed=1, arms=3, rows=4)
    dataset = replace(dataset, enrolled=np.arange(60) < np.array(sizes)[:, None])
    among = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]], bool)

    def answers(posterior, among):
        return np.c_[posterior.best(among, Scope(1)), posterior.estimates(Scope()).mean]

    batch = posterior_of(design, dataset, exact=False)
    together = answers(batch, among)
    for row, size in enumerate(sizes):
        alone = posterior_of(design, part_of(dataset, row, slice(size)), exact=False)
        np.testing.assert_allclose(answers(alone, among[row : row + 1])[0], together[row], rtol=1e-5, atol=1e-6)
    np.testing.assert_allclose(answers(batch.rows(np.array([3, 0])), among[[3, 0]]), together[[3, 0]], atol=1e-9)
    assert (together[:, :3][~among] == 0).all()


@pytest.mark.parametrize("kind", ["binary", "ordinal", "time_to_event"])
def test_kept_draws_give_the_rates_that_new_draws_do(kind, monkeypatch):
    design, dataset = design_of(kind, 3, **LONGER_PERIODS), simulated(kind, 60, seed=1, arms=3)
    from_kept = posterior_of(design, dataset).estimates(Scope(1))
    monkeypatch.setattr(integral, "MOST_KEPT", 0)
    np.testing.assert_allclose(from_kept, posterior_of(design, dataset).estimates(Scope(1)), rtol=1e-4)


def test_an_array_that_all_rows_share_may_be_given_once():
    design, dataset = design_of(**LONGER_PERIODS), simulated("binary", 50, seed=2, rows=3)
    dataset.site[:] = dataset.site[0]
    once = replace(dataset, **{name: getattr(dataset, name)[:1] for name in ("site", "counted", "era", "group")})
    found = [posterior_of(design, each, exact=False).best(everyone(design, 3), Scope()) for each in (dataset, once)]
    assert (found[0] == found[1]).all()


@pytest.mark.parametrize(("kind", "better"), [("binary", "lower"), ("time_to_event", "higher")])
def test_fewer_events_are_best_where_the_design_says_so(kind, better):
    design, days = design_of(kind, outcome={"better": better}), None if kind == "binary" else 50
    dataset = dataset_of(np.arange(80) % 2, np.arange(80) % 2 == 0, days=days)
    posterior, arms = posterior_of(design, dataset, exact=False), everyone(design)
    middle = posterior.estimates(Scope()).mean.mean()
    for found in (posterior.best(arms, Scope()), posterior.beats_value(middle, arms, Scope())):
        assert found[0] == pytest.approx([0, 1], abs=0.001)
    assert posterior.beats_control(0, Margin(1.5, True), arms, Scope())[0, 1] > 0.99
    assert posterior.effects(Scope()).high[0, 1] < 0


def test_a_utility_is_fitted_as_its_scores():
    document = document_of("continuous")
    binary = {"type": "binary", "better": "higher", "follow_up_days": 0, "if_missing": 0}
    scored = document | {
        "outcomes": {"y": binary | {"prior": {"alpha": 1, "beta": 1}}},
        "utility": {"population": "All", "weights": {"y": 2.5}, "model": document["outcomes"]["y"]["model"]},
        "allocation": document["allocation"] | {"target": "utility"},
    }
    dataset = simulated("binary", 40, seed=3)
    found = posterior_of(checked_design(scored), dataset).effects(Scope())
    expected = posterior_of(checked_design(document), replace(dataset, value=2.5 * dataset.value)).effects(Scope())
    np.testing.assert_array_equal(found, expected)


def test_periods_are_cut_by_participants_or_days_and_by_each_new_arm():
    dataset = dataset_of(0, np.zeros(8), day=[0, 6.9, 7, 8, 9, 30, 30, 31], era=[0, 0, 0, 0, 1, 1, 2, 2])
    assert periods(TimeTrend(participants=3, scale=1.0), dataset).tolist() == [[0, 0, 0, 1, 2, 2, 3, 3]]
    assert periods(TimeTrend(days=7, scale=1.0), dataset).tolist() == [[0, 0, 1, 1, 2, 5, 6, 6]]


def test_a_late_arm_does_not_look_best_when_outcomes_drift():
    """Every arm has 20% for 600 participants and then 50%, when the third arm joins."""
    arm, late = np.r_[np.arange(600) % 2, np.arange(600) % 3], np.arange(1200) >= 600
    dataset = dataset_of(arm, np.arange(1200) // 6 % 10 < np.where(late, 5, 2), era=late)
    pooled, adjusted = (
        posterior_of(design, dataset).best(everyone(design), Scope())[0, 2]
        for design in (design_of(arms=3), design_of(arms=3, time={"participants": 400, "scale": 0.5}))
    )
    assert pooled > 0.999 and 0.3 < adjusted < 0.55


def test_concurrent_questions_use_only_those_who_could_have_had_the_arms_compared():
    design, dataset = design_of(arms=3), simulated("binary", 120, seed=4, arms=3)
    dataset.arm[0, :60] %= 2
    dataset.group[0, 60:] = 1
    posterior, arms = posterior_of(design, dataset, groups=[[1, 1, 0], [1, 1, 1], [1, 0, 1]]), everyone(design)
    whole, late = posterior_of(design, dataset), posterior_of(design, part_of(dataset, 0, slice(60, None)))
    assert (posterior.best(arms, Scope()) == whole.best(arms, Scope())).all()
    assert (posterior.best(arms, Scope(concurrent=True)) == late.best(arms, Scope())).all()
    assert abs(whole.best(arms, Scope()) - late.best(arms, Scope())).max() > 0.05
    found = posterior.beats_control(0, Margin(0), arms, Scope(concurrent=True))[0]
    expected = [each.beats_control(0, Margin(0), arms, Scope())[0, arm] for arm, each in ((1, whole), (2, late))]
    assert found.tolist() == pytest.approx([0, *expected], abs=0.004)
    assert len({fit.digest for fit in posterior.fits()}) == 2


def test_a_look_logs_its_data_and_effort_and_an_audit_repeats_that_effort():
    design, dataset = design_of(), dataset_of([0, 1, 1, 0], [1, 0, 1, 1], counted=[True, True, True, False])
    live = posterior_of(design, dataset)
    best = live.best(everyone(design), Scope())
    (fit,) = live.fits()
    assert (fit.target, fit.question, fit.effort) == ("y", "best: arm0, arm1", 16_384) and 0 < fit.error <= 1
    assert fit.digest == hashlib.sha256(struct.pack("<6d", 1, 0, 1, 0, 1, 1)).hexdigest()
    for effort, same in ((fit.effort, True), (4 * fit.effort, False)):
        logged = type(fit)(fit.target, fit.digest, effort, fit.error, fit.question)
        audit = posterior_of(design, dataset, repeat=[logged])
        assert (audit.best(everyone(design), Scope()) == best).all() == same
        assert audit.fits()[0].effort == effort


@pytest.mark.parametrize("effort", [0, -5, 3, 20_000, 2**40])
def test_a_logged_effort_that_no_fit_could_have_spent_is_not_repeated(effort):
    design, dataset = design_of(), dataset_of([0, 1], [1, 0])
    live = posterior_of(design, dataset)
    live.best(everyone(design), Scope())
    (fit,) = live.fits()
    audit = posterior_of(design, dataset, repeat=[type(fit)(fit.target, fit.digest, effort, fit.error, fit.question)])
    audit.best(everyone(design), Scope())
    assert audit.fits() == [fit]


LOGGED = {"binary": 0.767792, "continuous": 0.701232, "ordinal": 0.676695, "time_to_event": 0.410405}


@pytest.mark.parametrize("kind", OUTCOMES)
def test_probabilities_that_were_logged_are_repeated_on_any_library(kind):
    """`LOGGED` came from this algorithm. A change that moves them needs a new version of it, or old looks fail."""
    design = design_of(kind, **LONGER_PERIODS)
    found = posterior_of(design, simulated(kind, 80, seed=5)).best(everyone(design), Scope(0))
    assert found[0, 1] == pytest.approx(LOGGED[kind], abs=2e-5)


def forecast_of(design, when="beats_control", bound=0.975, recruit=True, value=None):
    return Forecast(None, bound, when, everyone(design), 0, Margin(0), value, recruit)


def outlook_of(pending, to_recruit):
    return Outlook({"y": np.array([[pending]], float)}, np.array([[to_recruit]], float))


@pytest.mark.parametrize("when", ["beats_control", "best"])
@pytest.mark.parametrize(("recruit", "to_come"), [(True, 70), (False, 10)])
def test_predicted_win_is_exact_where_the_posterior_is_normal(when, recruit, to_come):
    vague = {"mean": 0, "sd": 1000}
    design = design_of("continuous", intercept=vague, effect=vague, residual={"sd": 2})
    dataset = dataset_of(np.arange(80) % 2, 0.7 * (np.arange(80) % 2))
    posterior = posterior_of(design, dataset, outlook=outlook_of([10, 10], [60, 60]))
    now, then = 8 / 40, 8 / (40 + to_come)
    expected = special.ndtr((0.7 - 1.959964 * np.sqrt(then)) / np.sqrt(now - then))
    assert posterior.predicted_win(forecast_of(design, when, recruit=recruit), Scope())[0, 1] == pytest.approx(
        expected, abs=0.005
    )


@pytest.mark.parametrize(
    ("kind", "when", "value"),
    [
        ("binary", "best", None),
        ("binary", "beats_value", 0.4),
        ("ordinal", "best", None),
        ("time_to_event", "best", None),
    ],
)
def test_predicted_win_is_near_what_finishing_the_trial_gives(kind, when, value):
    """The rest of the trial is drawn 400 times from a normal fit to the posterior, and each is analysed."""
    design, random, trials = design_of(kind, intervals=None), np.random.RandomState(0), 400
    so_far, arm = simulated(kind, 300, seed=9, sites=1), np.tile(np.arange(600) % 2, (trials, 1))
    arm[:, :300] = so_far.arm
    if kind == "time_to_event":
        so_far.days[so_far.value == 0] = 100
    posterior = posterior_of(design, so_far, outlook=outlook_of([0, 0], [150, 150]))
    report, quantiles = posterior.report(), special.ndtri((np.arange(trials) + 0.5) / trials)
    baseline, effect = list(report.terms.values()), report.effects[1].effect
    control = random.permutation(quantiles) * effect.sd / np.sqrt(2)
    treated = effect.mean + quantiles * effect.sd / np.sqrt(2)
    eta = np.where(arm == 1, treated[:, None], control[:, None])
    days, latent = None, eta + random.logistic(size=eta.shape)
    if kind == "time_to_event":
        days = random.exponential(np.exp(-baseline[0].mean - eta)).clip(max=100)
        values, days[:, :300] = 1.0 * (days < 100), so_far.days
    else:
        values = np.searchsorted([each.mean for each in baseline] if kind == "ordinal" else [-baseline[0].mean], latent)
    values[:, :300] = so_far.value
    final, arms = posterior_of(design, dataset_of(arm, values, days=days), exact=False), everyone(design, trials)
    tested = final.best(arms, Scope()) if when == "best" else final.beats_value(value, arms, Scope())
    expected = (tested > 0.8).mean(0)
    assert 0.1 < expected.max() < 0.95
    found = posterior.predicted_win(forecast_of(design, when, 0.8, value=value), Scope())[0]
    assert found == pytest.approx(expected, abs=0.06)


def test_predicted_win_by_subgroup_with_nothing_to_come_is_the_verdict_of_today():
    design = design_of(**LONGER_PERIODS)
    dataset = dataset_of(np.arange(120) % 2, np.arange(120) % 4 == 1, strata={"severity": np.arange(120) // 4 % 3})
    outlook = Outlook({"y": np.zeros((1, 1, 2))}, np.zeros((1, 3, 2)))
    posterior = posterior_of(design, dataset, exact=False, outlook=outlook)
    assert posterior.best(everyone(design), Scope(1))[0, 1] > 0.999
    assert posterior.predicted_win(forecast_of(design, "best"), Scope(1)).tolist() == [[0, 1]]
