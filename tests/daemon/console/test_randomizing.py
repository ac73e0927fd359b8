"""Randomizing, and assignments that were made by hand."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.daemon.serving import ARMS, enrolment
from tests.trials import facts, records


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
    assert page.document.invalid == {"site", "strata.stage"} and page.document.fields["participant"] == "P-9"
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


def test_an_answer_has_one_length_whichever_arm_it_names(api, as_):
    trial = api.start("open", allocation={"burn_in": 4, "block_sizes": [4]})
    arms = {trial.randomize(**enrolment(f"P-{n}")).arm for n in range(4)}
    assert len(arms) == 2
    assert len({len(as_("site").open("assignment", id=f"P-{n}").content) for n in range(4)}) == 1


@pytest.mark.parametrize("retyped", ["LDS  010", "LDS010", "lds\N{EN DASH}010"])
def test_a_retyped_id_finds_the_first_assignment_and_draws_nothing(api, trial, as_, retyped):
    nurse = as_("site")
    review = nurse.review(retyped)
    first = nurse.send(nurse.review("LDS 010"))
    assert "Give kit" in first.says
    assert "LDS 010 was already randomized" in nurse.review(retyped).says
    assert "LDS 010" in nurse.send(review).says
    assert "LDS 010" in nurse.open("participants", q=retyped).says
    assert len(facts(api.home, trial, "ParticipantRandomized")) == 3


def test_a_repeat_with_other_details_says_which_and_shows_no_answer(api, as_):
    trial = api.start("open", arms=["A", "B", "C"], eligibility=[["A", "C"]])
    other = {"strata.stage": "2", "eligible": '["A", "C"]'}
    earlier_tab = as_("site").review("P-1", **other)
    trial.randomize(**enrolment("P-1"))
    page = as_("site").review("P-1", **other)
    assert page.status_code == 409 and "Stage 1 2 Eligible for Every arm Only A, C" in page.says
    late = as_("site").send(earlier_tab)
    assert late.status_code == 409 and "other details" in late.says
    assert 'id="answer"' not in page.text + late.text


def test_the_review_offers_no_button_in_a_paused_trial_and_says_whom_to_contact(api, trial, as_):
    assert "Randomize now" in as_("site").review("P-9").says
    as_("coordinator").fill("pause", reason="a private matter")
    says = as_("site").review("P-9").says
    assert "Randomize now" not in says and "a private matter" not in says
    assert "coordinator paused it on 4 Jan 2027, 09:00 UTC" in says and "Contact the trial's coordinator (" in says


def test_times_are_shown_in_the_sites_zone_beside_utc(api, trial, as_):
    as_("coordinator").fill("sites/zone?site=leeds", zone="Pacific/Honolulu")
    for path in ("participant", "assignment"):
        assert "4 Jan 2027, 09:00 UTC (3 Jan 2027, 23:00 at the site)" in as_("site").open(path, id="P-1").says


def test_covariates_are_asked_for_and_can_be_entered_later(api, as_):
    age = {"unit": "years", "range": [18, 110], "centre": 70, "scale": 10}
    trial, nurse = api.start("open", covariates={"age": age}), as_("site")
    assert nurse.send(nurse.review("P-1", **{"covariates.age": "7"})).document.invalid == {"covariates.age"}
    nurse.send(nurse.review("P-1", **{"covariates.age": "71,5"}))
    assert "Age 71.5 72" in nurse.review("P-1", **{"covariates.age": "72"}).says
    nurse.send(nurse.review("P-2"))
    assert "Age 64 years" in nurse.fill("participant/covariates?id=P-2", **{"covariates.age": "64"}).says
    assert [trial.participant(name).covariates for name in ("P-1", "P-2")] == [{"age": 71.5}, {"age": 64}]


BY_HAND = {"participant": "M", "strata.stage": "1", "arm": ARMS[0], "reason": "an outage"}


def test_the_by_hand_form_requires_the_kit_lists_the_arms_and_refuses_a_time_ahead(api, as_):
    trial, pharmacist = api.start(), as_("pharmacist")
    form, given = pharmacist.open("manual"), BY_HAND | {"randomized_at": "2027-01-04T09:00", "kit": "K-leeds-0000"}
    assert [tag["value"] for tag in form.document.having("name") if tag["name"] == "arm"] == ARMS
    assert pharmacist.send(form, **given | {"kit": ""}).document.invalid == {"kit"}
    assert pharmacist.send(form, **given | {"randomized_at": "2027-01-05T05:00"}).document.invalid == {"randomized_at"}
    assert "Saved." in pharmacist.send(form, **given).says
    other = pharmacist.fill("manual", **given | {"kit": "K-leeds-0002"})
    assert other.status_code == 409 and "already recorded, so" not in other.says
    assert [fact["kit"] for fact in facts(api.home, trial, "ParticipantRandomized")] == ["K-leeds-0000"]


def test_a_by_hand_assignment_keeps_its_eligibility_and_zone_and_shows_the_same_person(api, as_, clock):
    trial = api.start("pharmacist", arms=[*ARMS, "third"], eligibility=[ARMS])
    trial.set_site_zone("leeds", "Asia/Tokyo")
    number = trial.randomize(**enrolment("P-1")).number
    clock.advance(hours=2)
    given = {"randomized_at": "2027-01-04T19:00", "zone": "Asia/Tokyo", "number": "HAND-1"}
    subset = '["zanubrel", "placebo-tablet"]'
    page = as_("pharmacist").fill("manual", **BY_HAND | given | {"participant": number, "eligible": subset})
    assert f"Participant {number} Treatment {ARMS[0]}" in page.says and "P-1" not in page.says
    stored = facts(api.home, trial, "ParticipantRandomized")[-1]
    assert stored["eligible"] == ARMS and stored["randomized_at"].startswith("2027-01-04T10:00")
