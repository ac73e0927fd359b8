"""Files shaped like the exports of REDCap, CDISC, R and Excel give the right result, or name the true cause."""

from datetime import date

import pytest

from equipoise.errors import Refused
from equipoise.intake import Reading
from equipoise.intake.options import reading_from
from equipoise.intake.rows import read_history, read_kits, read_outcomes
from tests.intake.files import DESIGN, design_with, outcomes_in

DAY_28 = design_with(outcomes={"response": DESIGN.document()["outcomes"]["response"] | {"follow_up_days": 28}})


def visits(*rows, header="redcap_event_name"):
    return "\n".join([f"participant,{header},response", *rows]).encode()


@pytest.mark.parametrize(
    "content",
    [
        visits("P1,day_7_arm_1,1", "P1,day_28_arm_1,1", "P2,day_7_arm_1,1", "P2,day_28_arm_1,"),
        visits("P1,first_arm_1,1", "P1,last_arm_1,"),
        visits("P1,enrolment_arm_1,", "P1,day_7_arm_1,1"),
        visits("P1,WEEK 1,1", "P2,WEEK 4,0", header="AVISIT"),
        visits("P1,1,1", "P1,4,1", "P2,1,0", header="week"),
        visits("P1,,", "P1,1,1", "P2,2,0", header="redcap_repeat_instance"),
        visits("P1,a,1", "P1,b,1", "P2,a,1", "P2,b,", header="Besuch"),
    ],
    ids=["both visits", "only the first", "too early", "one row each", "long format", "repeating form", "any header"],
)
def test_a_file_with_several_visits_asks_which_one_holds_the_outcome(content):
    with pytest.raises(Refused, match="--where") as refusal:
        read_outcomes(content, DAY_28)
    assert refusal.value.field == "where"


def test_where_chooses_the_visit_and_a_value_that_no_row_has_is_refused():
    content = visits(
        "P1,day_7_arm_1,0", "P1,day_28_arm_1,1", "P2,day_7_arm_1,1", "P2,day_28_arm_1,", "P3,day_28_arm_2,0"
    )
    reading = reading_from(where=["redcap_event_name=day_28_arm_1", "redcap_event_name=DAY_28_arm_2"])
    rows = read_outcomes(content, DAY_28, reading)
    assert outcomes_in(rows) == {"P1": {"response": 1}, "P2": {}, "P3": {"response": 0}}
    assert rows.notes == ["Rows left out by --where: 2."]
    with pytest.raises(Refused, match=r'no row has "day_82_arm_1".*"day_28_arm_1"'):
        read_outcomes(content, DAY_28, Reading(where={"redcap_event_name": "day_82_arm_1"}))


def test_history_takes_its_assignment_from_one_event_and_never_its_outcome():
    content = b"participant,redcap_event_name,arm,response\nP1,start_arm_1,A,%b\nP1,end_arm_1,,\nP1,x,,0\n"
    reading = Reading(where={"redcap_event_name": ["start_arm_1", "end_arm_1"]})
    assert {row.arm for row in read_history(content % b"", DAY_28, reading).rows} == {"A"}
    with pytest.raises(Refused, match="which of them holds response"):
        read_history(content % b"1", DAY_28, reading)


def test_a_checkbox_is_an_observed_zero_only_on_a_form_that_was_saved():
    reading = Reading({"response": "events___1"})
    content = b"participant,base_complete,events___1,end_complete\na,2,0,2\nb,2,0,0\nc,2,0,\nd,2,1,0\n"
    expected = {"a": {"response": 0}, "b": {}, "c": {}, "d": {"response": 1}}
    assert outcomes_in(read_outcomes(content, DESIGN, reading)) == expected
    with pytest.raises(Refused, match="nobody has opened"):
        read_outcomes(b"participant,events___1\na,0\n", DESIGN, reading)


def test_screen_failures_are_left_out_by_the_option_that_the_refusal_names():
    content = b"participant,ARM,randomized_at\n1,A,2026-02-03\n2,Screen Failure,\n3,B,2026-02-10\n4,,\n"
    ((line, cause),) = read_history(content, DESIGN).problems
    assert line == 3
    assert '--where "ARM!=Screen Failure"' in cause
    rows = read_history(content, DESIGN, reading_from(where=["ARM!=Screen Failure"]))
    assert ([row.participant for row in rows.rows], rows.problems, len(rows.notes)) == (["1", "3"], [], 3)


@pytest.mark.parametrize(
    "content",
    [
        b'"participant"\t"change"\t"note"\n"1"\t1\t7.5\t\n"2"\t2\t4\t\n',
        b"participant,change,note\n3,11,7.5,\n7,12,4,\n",
        b'"participant","change"\n"a","P1",7.5\n"b","P2",4\n',
    ],
)
def test_r_s_row_names_do_not_shift_the_columns(content):
    with pytest.raises(Refused, match=r"row\.names = FALSE"):
        read_outcomes(content, DESIGN)


def test_spaces_are_named_as_the_cause():
    with pytest.raises(Refused, match="separated by spaces"):
        read_history(b"participant site arm response\n11 main A 0\n", DESIGN)


def test_equal_headers_are_told_apart_by_position():
    content = b",Visit 1,Visit 2\nparticipant,kg,kg\np,1,2\n"
    with pytest.raises(Refused, match='--column "change=#2"'):
        read_outcomes(content, DESIGN, Reading({"change": "kg"}))
    assert outcomes_in(read_outcomes(content, DESIGN, Reading({"change": "#3"}))) == {"p": {"change": 2}}


def test_a_one_site_trial_needs_no_site_column_unless_the_file_seems_to_have_one():
    assert [row.site for row in read_history(b"participant,arm\n001,A\n", DESIGN).rows] == ["main"]
    assert [row.site for row in read_kits(b"code,arm\nK1,A\n", DESIGN).rows] == ["main"]
    content = b"participant,arm,SITEID\n001,A,7\n"
    with pytest.raises(Refused, match='if "SITEID" holds it'):
        read_history(content, DESIGN)
    assert [row.site for row in read_history(content, DESIGN, Reading({"site": ""})).rows] == ["main"]
    with pytest.raises(Refused, match="no column is headed site"):
        read_history(b"participant,arm\n001,A\n", design_with(sites=["a", "b"]))


def test_a_site_that_lost_its_zeros_is_not_a_new_site():
    content = b"participant,site,arm\na,1,A\nb,01,A\nc,10,A\nd,S-007,A\ne,S-7,A\n"
    problems = read_history(content, design_with(sites=["01", "02"])).problems
    assert [(line, cause.split(";")[0]) for line, cause in problems] == [
        (2, 'site: "1" is very like "01"'),
        (6, 'site: "S-7" is very like "S-007"'),
    ]


def test_numbers_that_start_again_at_each_site_are_refused_with_the_way_out():
    design, content = design_with(masking="pharmacist"), b"participant,site,arm,number\nN1,north,A,1\nS1,south,B,1\n"
    ((line, cause),) = read_history(content, design).problems
    assert (line, "also on line 2" in cause, "--column number=" in cause) == (3, True, True)
    assert [row.number for row in read_history(content, design, Reading({"number": ""})).rows] == [None, None]


@pytest.mark.parametrize(
    ("text", "last_day"),
    [
        ("2028-02-03", 3),
        ("03FEB2028", 3),
        ("2028-02", 29),
        ("02/2028", 29),
        ("Feb 2028", 29),
        ("2028-02-03 23:30-05:00", 3),
    ],
)
def test_a_kit_s_lot_and_last_day_of_use_are_read(text, last_day):
    (kit,) = read_kits(f"code,arm,Batch No.,Expiry Date\nK1,A,007,{text}\n".encode(), DESIGN).rows
    assert (kit.lot, kit.expiry) == ("007", date(2028, 2, last_day))


@pytest.mark.parametrize("text", ["", "Feb-28", "13/2028", "03/02/2028"])
def test_a_kit_with_no_certain_expiry_is_a_problem(text):
    rows = read_kits(f"code,arm,expiry\nK1,A,{text}\n".encode(), DESIGN)
    assert (rows.rows, [line for line, _ in rows.problems]) == ([], [2])


@pytest.mark.parametrize(
    ("visit", "is_read"),
    [("baseline_arm_1", False), ("day_90_arm_1", False), ("D7", False), ("Wk 4", True), ("1 month", True)],
)
def test_a_file_s_only_visit_must_be_near_the_end_of_follow_up(visit, is_read):
    content = visits(f"p,{visit},1")
    if is_read:
        assert read_outcomes(content, DAY_28).rows[0].values == {"response": "1"}
    else:
        with pytest.raises(Refused, match="--where"):
            read_outcomes(content, DAY_28)
