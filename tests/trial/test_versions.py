import json
from importlib.metadata import version

import pytest

from equipoise.ledger.chain import next_hash, origin
from equipoise.trial.signatures import Meaning
from equipoise.trial.state.projection import Projection
from equipoise.versions import LaterRelease
from tests.trials import ROOT, design, facts, records, run


def followed(trial, log):
    projection = Projection(trial.id, lambda digest: b"")
    projection.follow(log)
    return projection


def rehashed(trial, bodies):
    digest = origin(f"trial/{trial.id}").hash
    return [(seq, body, digest := next_hash(digest, body)) for seq, body in enumerate(bodies, 1)]


def test_a_running_trial_keeps_its_algorithm_until_an_amendment_moves_it_on(awkward):
    trial = awkward.trial("overrun")
    old = len(records(awkward, trial))
    trial.amend(reason="New protocol", documents={"protocol": "0" * 64})
    state = followed(trial, records(awkward, trial)).state
    assert (state.algorithm.number, state.releases) == (1, [(1, None), (old + 1, version("equipoise"))])
    assert trial.amend(reason="Move on", upgrade_algorithm=True).changes == {"DesignAmended": 1}
    assert trial.amend(reason="And again", upgrade_algorithm=True).changes == {}
    assert followed(trial, records(awkward, trial)).state.algorithm.number == 2
    assert trial.audit().findings == []


def test_a_new_trial_has_the_latest_algorithm_and_each_event_names_its_release(home):
    trial = home.start_trial(design())
    run(trial, 1)
    assert facts(home, trial, "TrialStarted")[0]["algorithm"] == 2
    events = [json.loads(body) for _, body, _ in records(home, trial)]
    assert {(event["version"], event["release"]) for event in events} == {(2, version("equipoise"))}


@pytest.mark.parametrize(
    ("seq", "now", "later", "cause"),
    [
        (1, '"algorithm":2', '"algorithm":3', "algorithm 3"),
        (1, '{"version":2,', '{"version":3,', "format 3"),
        (3, '{"version":2,', '{"version":3,"novel":true,', "format 3"),
    ],
)
def test_a_later_releases_log_is_refused_as_such_and_a_changed_byte_is_still_damage(home, seq, now, later, cause):
    trial = home.start_trial(design())
    run(trial, 1)
    log = [(n, body.replace(now, later) if n == seq else body, digest) for n, body, digest in records(home, trial)]
    with pytest.raises(LaterRelease, match=f"{cause}.*later release"):
        followed(trial, rehashed(trial, [body for _, body, _ in log]))
    assert followed(trial, log).faults[0].kind == "hash"


def test_the_specification_gives_the_meaning_of_every_signature():
    page = (ROOT / "docs" / "log-format.md").read_text(encoding="utf-8")
    assert [meaning for meaning in Meaning if f"| {meaning} |" not in page] == []
