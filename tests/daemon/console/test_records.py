"""A participant's record: outcomes, history, kits and unblinding."""

from tests.daemon.serving import ARMS, PASSWORD, enrolment
from tests.trials import facts

OUTCOME = "values.response"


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


def test_each_level_stores_itself_even_where_the_designs_codes_are_shifted(api, as_):
    grade = {"type": "ordinal", "better": "higher", "levels": ["1", "2"], "scores": [0, 1], "follow_up_days": 0}
    trial = api.start(outcomes={"grade": grade | {"prior": {"alpha": 1}, "codes": {"0": 1, "1": 2}}})
    for index, level in enumerate(grade["levels"]):
        trial.randomize(**enrolment(level))
        form = as_("site").open("participant/outcomes", id=level)
        offered = [given["value"] for given in form.document.having("name") if given["name"] == "values.grade"]
        as_("site").send(form, **{"values.grade": offered[index]})
        assert trial.participant(level).outcomes["grade"].value == level


def test_a_signature_shows_its_meaning_and_a_wrong_password_shows_no_arm(api, trial, as_):
    page = as_("site").fill("unblind?id=P-1", reason="anaphylaxis", signature="not my password")
    assert "I break the blind for this participant" in page.says and page.document.invalid == {"signature"}
    assert page.document.fields["reason"] == "anaphylaxis" and not [arm for arm in ARMS if arm in page.text]
    shown = as_("site").send(page, signature=PASSWORD)
    assert f"Treatment {trial.replay('P-1').arm}" in shown.says and 'class="banner"' in shown.text


def test_long_lists_are_paged_and_searched(api, as_):
    api.start("open", sites=["leeds", *(f"site-{n:03}" for n in range(465))])
    assert "451 to 466 of 466" in as_("coordinator").open("sites", page=19).says
    page = as_("coordinator").open("sites", q="SITE-46")
    assert "site-464" in page.says and "site-459" not in page.says


def test_a_decimal_comma_is_read_unless_it_could_group_thousands(api, as_):
    weight = {"type": "continuous", "better": "higher", "unit": "g", "range": [0, 9000], "follow_up_days": 0}
    trial = api.start(outcomes={"weight": weight | {"sd": 1, "prior": {"mean": 0, "sd": 100}}})
    trial.randomize(**enrolment("P-1"))
    page = as_("site").fill("participant/outcomes?id=P-1", **{"values.weight": "7,500"})
    assert "Write 7500 or 7.500" in page.says
    assert "Weight 7.5 g" in as_("site").send(page, **{"values.weight": "7,5"}).says
    assert "Posterior mean (g)" in as_("committee").open("results").says


def test_declaring_missing_shows_the_value_that_it_replaces(api, trial, as_):
    trial.record_outcomes("P-1", {"response": 1})
    assert "Response. Recorded: Yes." in as_("site").open("participant/missing", id="P-1").says


def test_the_record_has_its_history_and_a_flag_can_be_lifted(api, trial, as_):
    trial.record_outcomes("P-1", {"response": 1})
    trial.record_outcomes("P-1", {"response": 0}, "misread")
    first, kit = trial.participant("P-1").kit, trial.replace_kit("P-1", "dropped").kit
    trial.withdraw("P-1", "moved away")
    trial.unblind("P-1", "a rash")
    assert "Lift the flag “Withdrawn”" in as_("coordinator").open("participant", id="P-1").says
    says = as_("coordinator").fill("participant/lift?id=P-1&flag=withdrawn", reason="the wrong person").says
    told = [
        "Flag lifted: withdrawn the wrong person coordinator",
        "I break the blind for this participant",
        "Flagged: withdrawn moved away",
        f"Kit replaced by {kit} dropped",
        "Response: No misread",
        "Response: Yes",
    ]
    assert f"First kit {first} Replaced" in says
    places = [says.index(words) for words in told]
    assert places == sorted(places) and trial.participant("P-1").flags == ["unblinded"]


def test_a_withdrawn_participant_gets_a_kit_only_when_that_is_confirmed_and_a_duplicate_never(api, trial, as_):
    trial.withdraw("P-1", "moved away")
    trial.mark_duplicate("P-2", "P-1", "the same person")
    assert "duplicate" in as_("site").fill("replace-kit?id=P-2", reason="lost").says
    page = as_("site").fill("replace-kit?id=P-1", reason="lost")
    assert page.document.invalid == {"despite_withdrawal"} and not facts(api.home, trial, "KitReplaced")
    assert "The kit is replaced" in as_("site").send(page, despite_withdrawal="yes").says


def test_a_doctor_with_only_the_box_finds_and_unblinds_the_participant(api, trial, as_):
    box = trial.participant("P-2").kit
    trial.replace_kit("P-2", "mislaid")
    says = as_("site").open("participants", q=box.lower()).says
    assert "P-2" in says and "P-1" not in says
    shown = as_("site").fill("unblind", participant=box, reason="collapse", signature=PASSWORD)
    assert f"Participant P-2 Treatment {trial.replay('P-2').arm}" in shown.says


def test_a_code_that_is_also_someone_elses_id_unblinds_nobody_until_the_doctor_chooses(api, trial, as_):
    box = trial.participant("P-2").kit
    trial.randomize(**enrolment(box))
    page = as_("site").fill("unblind", participant=box, reason="collapse", signature=PASSWORD)
    assert page.document.invalid == {"meant"} and not facts(api.home, trial, "ParticipantUnblinded")
    assert "Participant P-2 Treatment" in as_("site").send(page, meant="P-2", signature=PASSWORD).says


def test_a_site_gets_its_own_arms_only_once_the_trial_has_closed(api, trial, as_):
    assert as_("site").open("arms", site="leeds").status_code == 409
    trial.close("a test")
    assert not [arm for arm in ARMS if arm in as_("site").open("arms").text]
    page = as_("site").open("arms", site="leeds")
    for drawn in facts(api.home, trial, "ParticipantRandomized"):
        assert f"{drawn['participant']} 4 Jan 2027 {drawn['kit']} {drawn['arm']}" in page.says
    assert 'class="banner"' in page.text and as_("site").open("arms", site="york").status_code == 403
