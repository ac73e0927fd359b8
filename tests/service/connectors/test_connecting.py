"""Drafting a mapping, checking it, and signing it into the log."""

import tomllib

import pytest

from equipoise.errors import Forbidden, Refused
from equipoise.service.connectors import redcap
from equipoise.service.connectors.redcap import client
from equipoise.service.permissions import Caller, Grant
from equipoise.trial import events as ev
from tests.service.connectors.stand_in import TOKEN
from tests.service.connectors.study import BASELINE, example_design, example_mapping
from tests.trials import assert_sound, records


def test_a_draft_is_the_example_mapping_except_where_a_person_must_choose(home, server):
    home.start_trial(example_design())
    drafted = tomllib.loads(redcap.draft(home, "redcap", server.url, "REDCAP_TOKEN", "Europe/London"))
    choices = {"response": {"event": "FILL IN"}, "pain": {"instance": "FILL IN"}}
    assert drafted == example_mapping(server, outcomes=choices)


def test_every_problem_of_a_mapping_is_reported_at_once_and_nothing_is_logged(home, server):
    trial = home.start_trial(example_design())
    mapping = example_mapping(
        server,
        groups={"7": "Leeds", "102": "Hull"},
        answer={"message": "severity"},
        strata={"severity": {"codes": {"2": None}}},
        outcomes={"response": {"event": BASELINE}, "pain": {"instance": "FILL IN"}, "deth": {"field": "respons"}},
    )
    with pytest.raises(Refused) as refusal:
        redcap.connect(home, "redcap", mapping)
    assert {problem.split(":")[0] for problem in refusal.value.problems} == {
        *("groups.7", "groups.102", "answer.message", "strata.severity.codes"),
        *("outcomes.response", "outcomes.pain", "outcomes.deth"),
    }
    assert (len(records(home, trial)), redcap.status(home, "redcap").connected) == (1, False)


@pytest.mark.parametrize(
    "change",
    [
        {"url": "http://redcap.example.org/api/"},
        {"token_variable": "EQUIPOISE_DATABASE_URL"},
        {"token_variable": TOKEN},
    ],
)
def test_no_secret_is_sent_in_the_clear_or_from_another_variable(server, change):
    with pytest.raises(Refused) as refusal:
        redcap.RedcapMapping.read(example_mapping(server, **change))
    assert refusal.value.problems[0].startswith(*change)
    assert TOKEN not in str(refusal.value)


def test_connecting_and_disconnecting_are_signed_and_safe_to_repeat(home, server):
    trial, mapping = home.start_trial(example_design()), example_mapping(server)
    statistician = Caller("ann", "python", (Grant("statistician", "redcap"),))
    with pytest.raises(Forbidden, match="signed"):
        redcap.connect(home, "redcap", mapping, statistician)
    assert redcap.connect(home, "redcap", mapping, statistician.signing("Ann")).changes == {"RedcapConnected": 1}
    path = redcap.status(home, "redcap").trigger_path
    assert redcap.connect(home, "redcap", mapping).changes == {}
    assert redcap.status(home, "redcap").trigger_path == path
    assert redcap.status(home, "redcap", Caller("bo", "python", (Grant("auditor", "redcap"),))).trigger_path is None
    event = ev.decode(records(home, trial)[-1][1])
    assert (event.data.mapping, event.actor.signature.name) == (mapping, "Ann")

    redcap.disconnect(home, "redcap", "The project has moved")
    server.requests.clear()
    assert (redcap.reconcile(home, "redcap"), server.requests) == (0, [])
    with pytest.raises(Refused, match="not connected"):
        redcap.poll(home, "redcap")
    assert_sound(home, trial)


def test_no_minute_holds_more_than_half_of_the_requests_that_redcap_allows(monkeypatch):
    class Time:
        now = 1000.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(client, "time", time := Time())
    throttle, sent = client.Throttle(), []
    for _ in range(1000):
        throttle.wait()
        sent.append(time.now)
    assert sent[20] == sent[0]
    assert min(later - earlier for earlier, later in zip(sent, sent[300:], strict=False)) > 60
    throttle.wait(taking=0, leaving=12)
    asked = time.now
    for _ in range(12):
        throttle.wait()
    assert time.now == asked


@pytest.mark.parametrize("disconnects", [False, True])
def test_what_was_seen_in_one_project_is_forgotten_on_connecting_to_another(study, disconnects):
    server = study.server
    study.trial.randomize("P1", "Leeds", {"severity": "mild"})
    study.enrol("P1")
    assert study.reconcile() == []

    if disconnects:
        redcap.disconnect(study.home, "redcap", "That was the practice project")
    server.project_id = 13
    server.records.clear()
    study.enrol("P1")
    redcap.connect(study.home, "redcap", example_mapping(server, project_id=13))
    assert study.reconcile() == []
    assert study.is_answered("P1")


def test_a_lost_receipt_is_still_noticed_after_connecting_to_the_same_project_again(study):
    study.trial.randomize("P1", "Leeds", {"severity": "mild"})
    study.enrol("P1")
    study.reconcile()
    redcap.disconnect(study.home, "redcap", "A new token")
    study.server.records.clear()
    study.enrol("P1")
    redcap.connect(study.home, "redcap", example_mapping(study.server))
    assert study.reconcile() == [("P1", "unmatched")]
