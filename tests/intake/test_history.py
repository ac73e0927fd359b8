from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import pytest

from equipoise.errors import Refused
from equipoise.intake import Reading
from equipoise.intake.rows import read_history, read_kits
from equipoise.trial.requests import HistoryRow, KitRow
from tests.intake.files import DESIGN, design_with

IST = Path(__file__).parents[3] / "shared" / "data" / "ist.csv"
MARCH_4 = datetime(2026, 3, 4, tzinfo=UTC)
AFTERNOON = datetime(2026, 3, 4, 14, 30, tzinfo=UTC)


def dated(text, **options):
    content = f"participant;site;arm;Randomised At\np;main;A;{text}\n".encode()
    return read_history(content, DESIGN, Reading(**options))


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        *[
            (text, {}, MARCH_4)
            for text in (
                *("2026-03-04", "2026/3/4", "20260304", "4 Mar 2026", "04-MAR-26", "04MAR2026", "46085"),
                *("March 4th, 2026", "Wednesday, 4 March 2026", "2026-03-04 12:00 AM"),
            )
        ],
        *[
            (text, {}, AFTERNOON)
            for text in (
                *("2026-03-04T14:30:00Z", "2026-03-04 15:30+01:00", "2026-03-04 14:30:00 UTC"),
                *("04MAR2026:14:30:00", "Mar 4, 2026, 2:30 pm", "46085.6041666667", "4 Mar 2026 09:30 -0500"),
                "4 Mar 2026 15:30 GMT+1",
            )
        ],
        ("04/03/2026", {"dates": "dmy"}, MARCH_4),
        ("3/4/26 2:30 PM", {"dates": "mdy"}, AFTERNOON),
        ("25.03.2026", {}, datetime(2026, 3, 25, tzinfo=UTC)),
        ("3/25/2026", {}, datetime(2026, 3, 25, tzinfo=UTC)),
        ("2026-03-04 09:30", {"timezone": "America/New_York"}, AFTERNOON),
        ("2026-03-04T14:30Z", {"timezone": "America/New_York"}, AFTERNOON),
    ],
)
def test_dates_are_read_however_they_are_spelt(text, options, expected):
    assert [row.randomized_at for row in dated(text, **options).rows] == [expected]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("03/04/2027", {}, "--dates dmy or --dates mdy"),
        ("26-03-04", {}, "--dates dmy or --dates mdy"),
        ("25/03/2026", {"dates": "mdy"}, "not a date under --dates mdy"),
        ("2026-02-30", {}, "not a date"),
        ("March 2026", {}, "not a date"),
        ("4 March", {}, "not a date"),
        ("2026-03-04 14:30 CST", {}, "CST is not read as a time zone"),
        ("20516", {}, "not a date"),
        ("2026-10-25 01:30", {"timezone": "Europe/London"}, "change of the clocks"),
        ("", {}, "no value for randomized_at"),
    ],
)
def test_a_date_that_is_uncertain_is_a_problem_on_its_line(text, options, cause):
    rows = dated(text, **options)
    ((line, problem),) = rows.problems
    assert (line, rows.rows) == (2, [])
    assert cause in problem


def test_an_assignment_on_one_of_a_participants_rows_serves_them_all():
    design = design_with(arms=["NA", "None"], strata={"region": ["NA", "EU"]}, masking="pharmacist")
    content = (
        b"participant,site,arm,region,randomized_at,number,kit,response\n"
        b"p,,,,,,,1\nP,NA,None,NA,2026-03-04,R7,K1,\nq,main,,EU,2026-03-04,,,1\n"
    )
    rows = read_history(content, design)
    assert rows.rows == [
        HistoryRow(2, "p", "NA", "None", {"region": "NA"}, {"response": "1"}, MARCH_4, "R7"),
        HistoryRow(3, "P", "NA", "None", {"region": "NA"}, {}, MARCH_4, "R7"),
    ]
    assert [(line, cause.split(";")[0]) for line, cause in rows.problems] == [(4, "there is no value for arm")]
    assert rows.ignored == ["kit"]


def test_a_slip_in_a_sites_name_does_not_make_a_new_site():
    sites = ["MAIN", "main.", "St  Ann", "St Ann", "St Ann", "1.1", "11"]
    content = "participant,site,arm\n" + "".join(f"p{n},{site},A\n" for n, site in enumerate(sites))
    assert [line for line, _ in read_history(content.encode(), DESIGN).problems] == [3, 4]


def test_history_needs_a_column_for_each_factor():
    with pytest.raises(Refused, match="--column age=HEADER"):
        read_history(b"participant,site,arm\np,main,A\n", design_with(strata={"age": ["old"]}))


def test_kits_are_read_by_their_headings():
    rows = read_kits(b"Site;Kit no;ARM\nmain;007;A\nmain;008;\n", DESIGN, Reading({"code": "kit_no"}))
    assert rows.rows == [KitRow(2, "007", "A", "main")]
    assert rows.problems == [(3, "there is no value for arm")]


@pytest.mark.skipif(not IST.exists(), reason="the International Stroke Trial's data are not beside the checkout")
def test_the_stroke_trial_gives_its_published_counts():
    reading = Reading(
        columns={"participant": "row", "site": "HOSPNUM", "arm": "RXASP", "response": "OCCODE"},
        recode={"arm": {"Y": "A", "N": "B"}, "response": {"2": "1", "3": "0", "4": "0", "0": "", "9": ""}},
    )
    rows = read_history(IST, DESIGN, reading)
    counts = Counter((row.arm, row.values.get("response")) for row in rows.rows)
    assert (len(rows.rows), len({row.site for row in rows.rows})) == (19_435, 466)
    assert [counts[arm, value] for arm in "AB" for value in "10"] == [6000, 9639 - 6000, 6125, 9646 - 6125]
