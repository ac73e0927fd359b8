"""Uploads: the preview, and what confirming it does."""

from hashlib import sha256

from equipoise.daemon.app import create_app
from equipoise.daemon.console.pages import uploads
from equipoise.service.home import open_home
from tests.daemon.console.visitors import Visitor
from tests.daemon.serving import ARMS, PASSWORD, kit_list
from tests.trials import csv, facts, records

EXTERNAL = {"posterior": "external", "update_every": None, "burn_in": 0}


def test_a_preview_stores_nothing_and_another_node_imports_it_once(api, trial, as_, clock):
    trial.record_outcomes("P-1", {"response": 1})
    before = records(api.home, trial)
    file = csv(("record", "response"), ("P-1", 0), ("P-2", 1))
    refused = as_("coordinator").fill("upload/outcomes", b"whom,response\nP-1,0\n")
    assert "the option “Column”" in refused.says
    preview = as_("coordinator").send(refused, file, column="participant=record")
    assert "P-1 Response Yes No Correction" in preview.says and records(api.home, trial) == before
    with open_home(api.home.path, clock=clock) as home:
        other = Visitor(create_app(home))
        other.client.cookies = dict(as_("coordinator").client.cookies)
        assert other.send(preview).document.invalid == {"reason"}
        assert "file is imported" in other.send(preview, reason="monitored").says
        assert "already sent" in other.send(preview, reason="monitored").says
    assert [fact["values"]["response"] for fact in facts(api.home, trial, "OutcomesRecorded")] == [1, 0, 1]


def test_a_preview_that_has_gone_stale_is_shown_afresh_and_not_imported(api, trial, as_):
    preview = as_("coordinator").fill("upload/outcomes", csv(("participant", "response"), ("P-1", 0)))
    trial.record_outcomes("P-1", {"response": 1})
    page = as_("coordinator").send(preview)
    assert "has changed since you opened" in page.says and "1 recorded value will change" in page.says
    assert trial.participant("P-1").outcomes["response"].value == 1


def test_a_large_file_is_chosen_again_and_must_be_the_same(api, trial, as_, monkeypatch):
    monkeypatch.setattr(uploads, "CARRIED_BYTES", 10)
    preview = as_("pharmacist").fill("upload/kits", kit_list(44))
    assert as_("pharmacist").send(preview, kit_list(46)).document.invalid == {"file"}
    as_("pharmacist").send(preview, kit_list(44))
    assert [len(fact["kits"]) for fact in facts(api.home, trial, "KitsAdded")] == [40, 4]


def test_draws_are_previewed_with_their_probabilities_and_uploaded_once(api, as_):
    trial = api.start("open", allocation=EXTERNAL)
    preview = as_("statistician").fill("upload/draws", draws(750, 250))
    assert "75.0%" in preview.says
    assert "file is imported" in as_("statistician").send(preview).says
    assert "already sent" in as_("statistician").send(preview).says
    assert len(facts(api.home, trial, "DrawsUploaded")) == 1


def test_every_correction_can_be_read_and_a_change_past_the_first_page_makes_the_preview_stale(api, as_):
    trial, ids = api.start("open", max_participants=300), [f"H-{number:03}" for number in range(205)]
    rows = [(name, "leeds", "1", ARMS[0], 1) for name in ids]
    trial.import_history(csv(("participant", "site", "stage", "arm", "response"), *rows))
    preview = as_("coordinator").fill("upload/outcomes", csv(("participant", "response"), *((name, 0) for name in ids)))
    assert "1 to 200 of 205" in preview.says and "H-204" not in preview.says
    rest = as_("coordinator").send(preview, offset="200", reason="monitored")
    assert "H-204 Response Yes No" in rest.says and rest.document.fields["reason"] == "monitored"
    trial.declare_missing("H-204", ["response"], "lost")
    stale = as_("coordinator").send(preview, reason="monitored")
    assert stale.status_code == 409 and trial.participant("H-204").outcomes["response"].state == "missing"
    assert "file is imported" in as_("coordinator").send(stale).says


def test_a_kit_preview_gives_totals(api, trial, as_):
    says = as_("pharmacist").fill("upload/kits", kit_list(45)).says
    assert "5 new kits" in says and f"leeds {ARMS[0]} 3" in says and f"leeds {ARMS[1]} 2" in says


def test_where_picks_one_visits_rows(api, trial, as_):
    file = csv(("participant", "visit", "response"), ("P-1", "day 7", 0), ("P-1", "day 28", 1))
    as_("coordinator").send(as_("coordinator").fill("upload/outcomes", file, where="visit=day 28"))
    assert trial.participant("P-1").outcomes["response"].value == 1


def test_draws_that_enact_a_verdict_say_so_and_are_signed(api, as_):
    stopping = [{"when": "best", "above": 0.9, "then": "win"}]
    trial = api.start("open", allocation=EXTERNAL | {"binding": True}, stopping=stopping)
    preview = as_("statistician").fill("upload/draws", draws(95, 5))
    assert f"Declared a winner: {ARMS[0]}." in preview.says and "Recruitment ends." in preview.says
    assert as_("statistician").send(preview).document.invalid == {"signature"}
    assert trial.status().phase == "recruiting"
    as_("statistician").send(preview, signature=PASSWORD)
    assert trial.status().phase == "follow-up"
    assert "I approve these draws" in trial.events("DrawsUploaded").events[0].actor.signature.meaning


def test_the_same_draws_with_a_corrected_as_of_are_stored_and_their_age_is_shown(api, as_, clock):
    trial = api.start("open", allocation=EXTERNAL)
    trial.add_site("hull")
    for as_of in ("1", "2"):
        preview = as_("statistician").fill("upload/draws", draws(75, 25), data_as_of=as_of)
        assert "file is imported" in as_("statistician").send(preview).says
    assert [fact["data_as_of"] for fact in facts(api.home, trial, "DrawsUploaded")] == [1, 2]
    clock.advance(days=40)
    assert "uploaded on 4 Jan 2027, 40 days" in Visitor(api.client.app, "committee").open("results").says


def test_the_model_that_made_the_draws_is_kept_through_the_preview(api, as_):
    trial = api.start("open", allocation=EXTERNAL)
    files = {"file": ("draws.csv", draws(75, 25)), "model_file": ("model.stan", b"model {}")}
    preview = as_("statistician").fill("upload/draws", files, software="Stan 2.36", diagnostics="R-hat 1.00")
    as_("statistician").send(preview)
    (uploaded,) = map(str, facts(api.home, trial, "DrawsUploaded"))
    for kept in ("model.stan", sha256(b"model {}").hexdigest(), "Stan 2.36", "R-hat 1.00"):
        assert kept in uploaded


def draws(first_better, second_better):
    rows = [(0.6 + n / 1e6, 0.4) for n in range(first_better)] + [(0.4, 0.6 + n / 1e6) for n in range(second_better)]
    return csv([f"{arm}.response" for arm in ARMS], *rows)
