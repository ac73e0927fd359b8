"""Previews, signed uploads, past designs and the Stan export, through the API."""

import json
import zipfile
from io import BytesIO

from tests.daemon.serving import ARMS, PASSWORD, SURVIVAL, answer, enrolment
from tests.trials import csv, import_counts

WIN = {"when": "best", "above": 0.975, "then": "win"}
ONE_SITE = {"strata": None, "sites": ["main"]}


def test_previews_say_what_a_signature_would_do_and_change_nothing(api):
    trial = api.start("open", allocation={"binding": False}, stopping=[WIN], **ONE_SITE)
    import_counts(trial, {ARMS[0]: (19, 20), ARMS[1]: (1, 20)})
    trial.look("For the committee")
    head = api.home.ledger.head("trial/masked")

    accepted, overruled = (
        answer(api.post("committee", "previews/verdicts", verdict=1, accept=a)) for a in (True, False)
    )
    assert (accepted["wins"], accepted["ends_recruitment"]) == ([ARMS[0]], True)
    assert (overruled["wins"], overruled["ends_recruitment"]) == ([], False)
    assert answer(api.post("statistician", "previews/end-recruitment"))["ends_recruitment"]
    closing = answer(api.post("statistician", "previews/close"))
    assert [verdict["id"] for verdict in closing["consequences"]["lapses"]] == [1]
    assert closing["concerns"]
    (rule,) = answer(api.get("committee", "rules"))
    assert "0.975" in json.dumps(rule)
    assert api.home.ledger.head("trial/masked") == head


def test_an_amendment_is_previewed_and_the_earlier_design_can_still_be_read(api):
    api.start("open", arms=[*ARMS, "third"])
    assert answer(api.post("statistician", "previews/amendments", close_arms=["third"]))["closes"] == ["third"]
    first = answer(api.get("auditor", "design"))
    change = {"design": first | {"title": "Renamed"}, "upgrade_algorithm": True}
    answer(api.post("statistician", "amendments", **change, reason="as minuted", password=PASSWORD))
    assert answer(api.get("auditor", "design"))["title"] == "Renamed"
    assert answer(api.get("auditor", "design", as_of=1)) == first


def test_draws_that_enact_a_verdict_are_signed_in_a_header_and_keep_their_provenance(api):
    external = {"posterior": "external", "burn_in": 0, "binding": True}
    api.start("open", allocation=external, stopping=[WIN], **ONE_SITE)
    api.add("zoe", "statistician", password="pässwörd €s long enough")
    draws = csv([f"{arm}.response" for arm in ARMS], *[(n / 400, 0.9) for n in range(200)])
    provenance = {"model_file": "model.stan " + "ab" * 32, "software": "CmdStan 2.36", "diagnostics": "R-hat 1.00"}

    def upload(password=None):
        headers = {"Authorization": f"Bearer {api.tokens['zoe']}"}
        headers |= {"X-Equipoise-Password": password.encode()} if password else {}
        return api.client.post("/v1/trials/masked/imports/draws", params=provenance, content=draws, headers=headers)

    assert [upload().status_code, upload(PASSWORD).status_code] == [403, 403]
    answer(upload("pässwörd €s long enough"))
    (stored,) = answer(api.get("auditor", "events", type="DrawsUploaded"))["events"]
    assert stored["data"].items() >= provenance.items()
    assert answer(api.get("coordinator", "progress"))["phase"] == "follow-up"


def test_a_regression_is_exported_for_stan(api, clock):
    trial = api.start("open", **SURVIVAL)
    trial.randomize(**enrolment("P-1"))
    clock.advance(days=20)
    trial.record_outcomes("P-1", {"death": 1, "death_days": 12})
    exported = api.get("auditor", "exports/stan", target="death")
    assert exported.status_code == 200, exported.text
    archive = zipfile.ZipFile(BytesIO(exported.content))
    assert archive.namelist() == ["data.json", "model.stan"]
    assert b"parameters {" in archive.read("model.stan")
    assert api.get("auditor", "exports/stan").headers["content-type"] == "application/problem+json"
