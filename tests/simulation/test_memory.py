"""A regression's draws are large, so they must be freed at once, without waiting for a garbage collection."""

import gc

import pytest

from equipoise import simulate
from equipoise.design import checked_design, parse_design, template
from equipoise.stats.glm.sampling import Sample
from tests.design.test_templates import drifting_null
from tests.service.test_slow_work import with_a_regression
from tests.trials import run


def samples():
    return sum(isinstance(each, Sample) for each in gc.get_objects())


@pytest.fixture
def no_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("kind", ["threshold", "subgroups"])
def test_a_simulation_leaves_no_draws_behind(no_collection, kind):
    design, before = parse_design(template(kind)), samples()
    simulate(design, drifting_null(design), 2, seed=1, workers=1)
    assert samples() == before


def test_a_predicted_win_leaves_no_draws_behind(no_collection):
    document = parse_design(template("best")).document()
    futility = {"when": "predicted_win", "horizon": "max", "below": 0.05, "then": "stop", "needs": "all"}
    design, before = checked_design(document | {"stopping": [*document["stopping"], futility]}), samples()
    simulate(design, drifting_null(design), 2, seed=1, workers=1)
    assert samples() == before


def test_a_status_leaves_no_draws_behind(no_collection, home):
    trial = with_a_regression(home)
    run(trial, 6, lambda number, arm: {"response": number % 2})
    before = samples()
    assert trial.status().model is not None
    assert samples() == before
