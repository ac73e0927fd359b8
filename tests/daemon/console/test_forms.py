from concurrent.futures import ThreadPoolExecutor

import pytest

from equipoise.daemon.app import create_app
from equipoise.daemon.console.pages import uploads
from equipoise.service.home import open_home
from tests.daemon.console.visitors import Visitor
from tests.daemon.serving import ARMS, PASSWORD, enrolment, kit_list
from tests.designs import KINDS, VALUES, kind_of_design
from tests.trials import csv, facts, records

OUTCOME = "outcome.response"


@pytest.fixture
def trial(api):
    trial = api.start()
    for participant in ("P-1", "P-2"):
        trial.randomize(**enrolment(participant))
    return trial


def test_taps_at_once_randomize_once_and_the_repeats_say_so(api, trial, as_):
    review = as_("site").review("04/17")
    with ThreadPoolExecutor(4) as pool:
        pages = list(pool.map(as_("site").send, [review] * 4))
    (drawn,) = facts(api.home, trial, "ParticipantRandomized")[2:]
    assert all(f"Give kit {drawn['kit']}" in page.says for page in pages)
    assert sum("04/17 was already randomized on 4 Jan 2027, 09:00:00 UTC" in page.says for page in pages) == 3
    assert records(api.home, trial)[-1][2] in pages[0].says


def test_a_refused_randomization_keeps_the_details_and_marks_the_field(api, trial, as_):
    nurse = as_("site")
    page = nurse.open("randomize/review", participant="P-9", site="york")
    assert page.document.invalid == {"site", "stratum.stage"} and page.document.fields["participant"] == "P-9"
    page = nurse.send(nurse.review("P-01"))
    assert page.document.invalid == {"participant"} and "likely duplicate" in page.says
    trial.pause("a review")
    assert "cannot be randomized now" in nurse.send(nurse.review("P-9")).says
    assert len(facts(api.home, trial, "ParticipantRandomized")) == 2


def test_eligibility_must_be_answered_and_is_stored(api, as_):
    trial = api.start("open", arms=["A", "B", "C"], eligibility=[["A", "C"]])
    assert as_("site").review("P-1").document.invalid == {"eligible"}
    page = as_("site").send(as_("site").review("P-1", eligible='["A", "C"]'))
    (drawn,) = facts(api.home, trial, "ParticipantRandomized")
    assert drawn["eligible"] == ["A", "C"] and f"Treatment {drawn['arm']}" in page.says


@pytest.mark.parametrize(
    ("role", "path", "fields", "event"),
    [
        ("site", "participant/outcomes", {OUTCOME: "1", "reason": ""}, "OutcomesRecorded"),
        ("site", "participant/missing", {"outcome": "response"}, "OutcomesRecorded"),
        ("site", "participant/withdraw", {}, "ParticipantFlagged"),
        ("site", "participant/in-error", {}, "ParticipantFlagged"),
        ("site", "participant/duplicate", {"same_as": "P-1"}, "ParticipantFlagged"),
        ("site", "participant/strata", {"stratum.stage": "2"}, "StrataCorrected"),
        ("site", "replace-kit", {}, "KitReplaced"),
        ("site", "unblind", {}, "ParticipantUnblinded"),
        ("pharmacist", "kits/retire", {"codes": "K-spare", "condition": "expired"}, "KitsRetired"),
        (
            "pharmacist",
            "manual",
            {"participant": "M", "stratum.stage": "1", "arm": ARMS[0], "kit": "K-spare", "at": "2027-01-04T09:00"},
            "ParticipantRandomized",
        ),
        ("coordinator", "sites/add", {"site": "hull"}, "SiteAdded"),
        ("coordinator", "sites/suspend", {}, "SiteSuspended"),
        ("coordinator", "pause", {}, "TrialPaused"),
        ("statistician", "looks/take", {}, "LookTaken"),
        ("statistician", "end-recruitment", {}, "RecruitmentEnded"),
        ("statistician", "close", {}, "TrialClosed"),
    ],
)
def test_a_form_writes_once_whether_it_is_sent_twice_or_again_after_back(api, trial, as_, role, path, fields, event):
    trial.import_kits(csv(("code", "arm", "site"), ("K-spare", ARMS[0], "leeds")))
    before, given = len(facts(api.home, trial, event)), {"reason": "a reason", "signature": PASSWORD, **fields}
    form = as_(role).open(path, id="P-2", site="leeds", once="0" * 32)
    pages = [as_(role).send(form, **given), as_(role).send(form, **given)]
    pages.append(as_(role).send(as_(role).open(form.url.raw_path.decode()), **given))
    assert [page.status_code for page in pages] == [200] * 3, pages[0].says
    assert pages[0].says == pages[2].says
    assert len(facts(api.home, trial, event)) == before + 1


def test_a_correction_needs_a_reason_and_the_form_keeps_the_value(api, trial, as_):
    trial.record_outcomes("P-1", {"response": 1})
    page = as_("site").fill("participant/outcomes?id=P-1", **{OUTCOME: "0"})
    assert page.document.invalid == {"reason"} and "Recorded: Yes" in page.says
    assert "Response No" in as_("site").send(page, reason="misread").says
    as_("site").fill("participant/retract?id=P-1", outcome="response", reason="someone else's")
    assert trial.participant("P-1").outcomes["response"].value is None


def test_no_stores_no_even_where_the_designs_codes_give_digits_other_meanings(api, as_):
    trial = api.start(outcomes={"response": {"codes": {"0": 1, "1": 1}}})
    trial.randomize(**enrolment("P-1"))
    form = as_("site").open("participant/outcomes", id="P-1")
    _, no, _ = (given["value"] for given in form.document.having("name") if given["name"] == OUTCOME)
    as_("site").send(form, **{OUTCOME: no})
    assert trial.participant("P-1").outcomes["response"].value == 0


def test_a_signature_shows_its_meaning_and_a_wrong_password_shows_no_arm(api, trial, as_):
    page = as_("site").fill("unblind?id=P-1", reason="anaphylaxis", signature="not my password")
    assert "I break the blind for this participant" in page.says and page.document.invalid == {"signature"}
    assert page.document.fields["reason"] == "anaphylaxis" and not [arm for arm in ARMS if arm in page.text]
    shown = as_("site").send(page, signature=PASSWORD)
    assert f"Treatment {trial.replay('P-1').arm}" in shown.says and 'class="banner"' in shown.text


def test_an_answer_has_one_length_whichever_arm_it_names(api, as_):
    trial = api.start("open", allocation={"burn_in": 4, "block_sizes": [4]})
    arms = {trial.randomize(**enrolment(f"P-{n}")).arm for n in range(4)}
    assert len(arms) == 2
    assert len({len(as_("site").open("assignment", id=f"P-{n}").content) for n in range(4)}) == 1


def test_long_lists_are_paged_and_searched(api, as_):
    api.start("open", sites=["leeds", *(f"site-{n:03}" for n in range(465))])
    assert "451 to 466 of 466" in as_("coordinator").open("sites", page=19).says
    page = as_("coordinator").open("sites", q="SITE-46")
    assert "site-464" in page.says and "site-459" not in page.says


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
        for _ in range(2):
            assert "file is imported" in other.send(preview, reason="monitored").says
    assert [fact["values"]["response"] for fact in facts(api.home, trial, "OutcomesRecorded")] == [1, 0, 1]


def test_a_preview_that_has_gone_stale_is_shown_afresh_and_not_imported(api, trial, as_):
    preview = as_("coordinator").fill("upload/outcomes", csv(("participant", "response"), ("P-1", 0)))
    trial.record_outcomes("P-1", {"response": 1})
    page = as_("coordinator").send(preview)
    assert "has changed since the preview" in page.says and "1 recorded value will change" in page.says
    assert trial.participant("P-1").outcomes["response"].value == 1


def test_a_large_file_is_chosen_again_and_must_be_the_same(api, trial, as_, monkeypatch):
    monkeypatch.setattr(uploads, "CARRIED_BYTES", 10)
    preview = as_("pharmacist").fill("upload/kits", kit_list(44))
    assert as_("pharmacist").send(preview, kit_list(46)).document.invalid == {"file"}
    as_("pharmacist").send(preview, kit_list(44))
    assert [len(fact["kits"]) for fact in facts(api.home, trial, "KitsAdded")] == [40, 4]


def test_draws_are_previewed_with_their_probabilities_and_uploaded_once(api, as_):
    trial = api.start("open", allocation={"posterior": "external", "update_every": None, "burn_in": 0})
    file = csv([f"{arm}.response" for arm in ARMS], *[(0.6, 0.4)] * 750, *[(0.4, 0.6)] * 250)
    preview = as_("statistician").fill("upload/draws", file)
    assert "75.0%" in preview.says
    for _ in range(2):
        assert "file is imported" in as_("statistician").send(preview).says
    assert len(facts(api.home, trial, "DrawsUploaded")) == 1


def test_results_put_each_probability_under_its_own_name(api, as_):
    """Beta(2, 1) against Beta(1, 2): P(best) is 5/6, and P(rate > 1/2) is 3/4."""
    rule = {"rule": "threshold", "threshold": 0.5, "fallback": {"below": 0.01, "use": "equal"}}
    trial = api.start("open", allocation=rule)
    rows = [("H-1", "leeds", "1", ARMS[0], 1), ("H-2", "leeds", "1", ARMS[1], 0)]
    trial.import_history(csv(("participant", "site", "stage", "arm", "response"), *rows))
    says = as_("committee").open("results").says
    assert "Posterior mean 95% interval P(best) P(beats 0.5)" in says
    assert f"{ARMS[0]} 66.7% 15.8% to 98.7% 83.3% 75.0%" in says
    assert f"{ARMS[0]} 50.0% 2.5% to 97.5% 50.0% 50.0%" in as_("committee").open("results", as_of=1).says


@pytest.mark.parametrize("kind", [*(kind for kind in KINDS if kind != "blocks"), "twenty-arms"])
def test_each_kind_of_design_can_be_read(api, as_, clock, kind):
    many = {"arms": ["A", "B", *(f"arm {n}" for n in range(18))]} if kind not in KINDS else {}
    trial = api.home.start_trial(kind_of_design("ordinal" if many else kind, id="masked", **many))
    assert as_("auditor").open("results").is_success
    for number in range(6):
        trial.randomize(f"P{number}", "main", {"sex": "f"})
        trial.record_outcomes(f"P{number}", {name: values[1] for name, values in VALUES.items()})
        clock.advance(minutes=1)
    for path in ("results", "design", "looks", "log", "progress", "participants", "participant"):
        assert as_("auditor").open(path, id="P5").is_success, path
    says = as_("auditor").open("decision", id="P5").says
    assert "Verified just now" in says and says.count("Holds this ticket") == 1


def test_each_level_stores_itself_even_where_the_designs_codes_are_shifted(api, as_):
    grade = {"type": "ordinal", "better": "higher", "levels": ["1", "2"], "scores": [0, 1], "follow_up_days": 0}
    trial = api.start(outcomes={"grade": grade | {"prior": {"alpha": 1}, "codes": {"0": 1, "1": 2}}})
    for index, level in enumerate(grade["levels"]):
        trial.randomize(**enrolment(level))
        form = as_("site").open("participant/outcomes", id=level)
        offered = [given["value"] for given in form.document.having("name") if given["name"] == "outcome.grade"]
        as_("site").send(form, **{"outcome.grade": offered[index]})
        assert trial.participant(level).outcomes["grade"].value == level
