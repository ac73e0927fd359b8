"""Slow work holds no lock, so other requests go on beside it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from equipoise.errors import Refused
from equipoise.trial.events import SiteAdded
from tests.trials import assert_sound, design


@pytest.mark.parametrize(("interruptions", "runs"), [(0, 1), (1, 2), (2, 3)])
def test_a_large_write_runs_again_if_another_gets_in_first(any_home, interruptions, runs):
    trial, seen = any_home.start_trial(design()), []

    def command(state, now):
        seen.append(len(state.roster))
        yield SiteAdded("york")
        if len(seen) <= interruptions:
            assert other.submit(trial.randomize, f"P{len(seen)}", "main").result(20).arm
            assert other.submit(trial.overview).result(20).sites == ["main"]

    with ThreadPoolExecutor(1) as other:
        stored, _ = any_home.log(trial.id).write_large(any_home.owner.keyed("k", b""), None, command)
    assert (seen, stored.changes) == (list(range(runs)), {"SiteAdded": 1})
    assert any_home.log(trial.id).write_large(any_home.owner.keyed("k", b""), None, command)[0] == stored
    trial.randomize("next", "york")
    assert_sound(any_home, trial)


def test_a_large_write_that_is_refused_half_way_leaves_nothing(home):
    def command(state, now):
        yield SiteAdded("york")
        raise Refused("No.")

    trial = home.start_trial(design())
    with pytest.raises(Refused):
        home.log(trial.id).write_large(home.owner, None, command)
    assert trial.overview().sites == ["main"]
