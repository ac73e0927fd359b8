import logging

import pytest

from equipoise.daemon.admission import is_concealed
from equipoise.daemon.api import ROUTES
from equipoise.service.trial import Trial
from tests.daemon.serving import ARMS, PASSWORD, answer, enrolment
from tests.daemon.twins import assert_twins_look_alike
from tests.trials import csv


def tour(twin):
    """Every read as each blinded role, allowed or not, and writes that succeed and fail."""
    names = {"trial": "masked", "participant:path": "P-02", "number:path": "R-0002", "site:path": "leeds"}
    for route in ROUTES:
        if route.methods == {"GET"} and "{trial}" in route.path:
            path = route.path
            for name, value in names.items():
                path = path.replace(f"{{{name}}}", value)
            for who in ("coordinator",) if is_concealed(route.permission) else ("site", "coordinator"):
                twin.see_response(twin.api.get(who, path))
    twin.post("site", "randomizations", **enrolment("P-02", strata={"stage": "3"}))
    twin.post("site", "randomizations", **enrolment("P-02", site="york"))
    twin.post("site", "randomizations", **enrolment("P-02", eligible=["aspirin", "water"]))
    twin.post("site", "outcomes", participant="P-02", values={"response": "perhaps"})
    twin.post("site", "withdrawals", participant="P-03", reason="moved away")
    twin.post("site", "kits/replacements", participant="P-04", reason="dropped")
    twin.post("site", "unblindings", participant="P-05", reason="curious")
    twin.post("coordinator", "verdicts", verdict=1, accept=True, reason="a guess", password=PASSWORD)
    twin.post("coordinator", "pause", reason="a check")
    twin.post("site", "randomizations", **enrolment("P-paused"))
    twin.post("coordinator", "resume", reason="checked")
    sheet = csv(("participant", "response"), ("P-06", 1))
    twin.see_response(twin.api.request("coordinator", "POST", "imports/outcomes?dry_run=true", content=sheet))


@pytest.mark.parametrize("masking", ["kit", "pharmacist"])
def test_two_trials_that_differ_only_in_their_key_look_alike_to_blinded_people(tmp_path, masking):
    assert_twins_look_alike(tmp_path, masking, tour)


def test_the_twins_notice_a_leak_that_names_no_arm(tmp_path):
    with pytest.raises(AssertionError, match="verdicts: 1"):
        assert_twins_look_alike(
            tmp_path, "kit", lambda twin: twin.see(f"verdicts: {len(twin.trial.status().verdicts)}")
        )


def test_refusals_for_stock_a_closed_arm_and_a_pause_read_the_same(api):
    trial = api.start(kits=2, arms=[*ARMS, "third"], eligibility=[[ARMS[0], "third"]])
    no_stock = api.post("site", "randomizations", **enrolment("P-1"))
    trial.amend(reason="harm", close_arms=["third"])
    closed_arm = api.post("site", "randomizations", **enrolment("P-1", eligible=[ARMS[0], "third"]))
    trial.pause("a check")
    paused = api.post("site", "randomizations", **enrolment("P-1"))
    assert answer(no_stock, 409) == answer(closed_arm, 409) == answer(paused, 409)


def test_an_unexpected_exception_is_logged_without_its_text(api, monkeypatch):
    def fail(*_):
        raise KeyError(ARMS[0]) from ValueError(ARMS[1])

    api.start()
    monkeypatch.setattr(Trial, "enrol", fail)
    response = api.post("site", "randomizations", **enrolment("P-secret"))
    logging.getLogger("a.library").error("failed on %s", ARMS[0], exc_info=KeyError(ARMS[1]))

    assert answer(response, 500)["title"] == "Internal Server Error"
    failure, request, library = api.log
    assert failure["error"] == library["error"] == "KeyError"
    assert failure["trace"][-1].startswith("test_blinding.py:")
    assert (request["route"], request["status"]) == ("POST /v1/trials/{trial}/randomizations", 500)
    assert not [word for word in (*ARMS, "P-secret", api.tokens["site"]) if word in str(api.log) + response.text]


def test_the_length_of_an_answer_does_not_tell_a_proxy_the_arm(api):
    trial = api.start("pharmacist", allocation={"burn_in": 4, "block_sizes": [4]})
    for n in range(4):
        trial.randomize(f"P-{n}", "leeds", {"stage": "1"})
    looked_up = [api.get("pharmacist", f"dispensing/P-{n}") for n in range(4)]
    unblinded = [api.post("site", "unblindings", participant=f"P-{n}", reason="x", password=PASSWORD) for n in range(4)]
    for responses in (looked_up, unblinded):
        assert {answer(response)["arm"] for response in responses} == set(ARMS)
        assert len({len(response.content) for response in responses}) == 1
