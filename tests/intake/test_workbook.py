import io
import re
import zipfile
from datetime import UTC, date, datetime

import openpyxl
import pytest

from equipoise.errors import Refused, TooLarge
from equipoise.intake import Reading
from equipoise.intake import workbook as reader
from equipoise.intake.headers import Wanted
from equipoise.intake.rows import read_history, read_outcomes
from tests.intake.files import DESIGN, design_with, outcomes_in, saved, workbook

HEADER = ["Participant", "Response", "Change"]


def test_numbers_truth_values_and_text_are_read_from_the_sheet_that_fits():
    rows = [
        [],
        [],
        [None, "Review"],
        [None, *HEADER],
        [None, 123456789012, True, 1.125],
        [],
        [None, "0018", 0, "-0,25"],
    ]
    found = read_outcomes(workbook(notes=[["Read me"]], empty=[], data=rows), DESIGN, Reading(decimal=","))
    assert outcomes_in(found) == {
        "123456789012": {"response": 1, "change": 1.125},
        "0018": {"response": 0, "change": -0.25},
    }
    assert [row.line for row in found.rows] == [5, 7]


def test_excel_dates_need_no_option():
    rows = [["participant", "site", "arm", "randomized_at"], ["p", 1, "A", date(2026, 3, 4)], ["q", 1, "A", 46085.5]]
    found = read_history(workbook(data=rows), DESIGN).rows
    assert [row.randomized_at for row in found] == [datetime(2026, 3, 4, hour, tzinfo=UTC) for hour in (0, 12)]
    assert found[0].site == "1"


def test_ids_that_excel_has_changed_are_problems_and_errors_are_not_empty_cells():
    rows = [HEADER, [12345678901234567, 1], [date(2026, 1, 2), 1], ["p", 1, "#DIV/0!"]]
    found = read_outcomes(workbook(data=rows), DESIGN)
    assert [line for line, _ in found.problems] == [2, 3]
    assert found.rows[0].values["change"] == "#DIV/0!"


def test_a_formula_that_was_never_calculated_is_not_an_empty_cell():
    with pytest.raises(Refused, match="formulas with no result"):
        read_outcomes(workbook(data=[HEADER, ["p", 1, "=3-1.5"]]), DESIGN)


def test_two_sheets_that_fit_need_a_choice():
    content = workbook(old=[HEADER, ["p", 0]], new=[HEADER, ["p", 1]])
    with pytest.raises(Refused, match="--sheet"):
        read_outcomes(content, DESIGN)
    with pytest.raises(Refused, match='did you mean "new"'):
        read_outcomes(content, DESIGN, Reading(sheet="neww"))
    assert outcomes_in(read_outcomes(content, DESIGN, Reading(sheet="New"))) == {"p": {"response": 1}}


def test_a_workbook_past_the_limits_is_refused(monkeypatch):
    book = openpyxl.Workbook()
    book.active.append(HEADER)
    book.active["XFD9"] = 1
    monkeypatch.setattr(reader, "MAX_CELLS", 10_000)
    with pytest.raises(TooLarge, match="stray cells"):
        read_outcomes(saved(book), DESIGN)

    monkeypatch.setattr(reader, "MAX_UNPACKED", 1_000_000)
    content = io.BytesIO(workbook(data=[HEADER]))
    with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", b" " * 1_000_000)
    with pytest.raises(TooLarge, match="unpacks"):
        read_outcomes(content.getvalue(), DESIGN)


def test_too_many_rows_or_cells_are_refused_before_the_workbook_is_parsed(monkeypatch):
    content, wanted = workbook(data=[HEADER, *[["p", 1]] * 30]), Wanted(Reading(), ["participant"])
    monkeypatch.setattr(reader, "CHUNK", 700)
    assert len(list(reader.find_sheet(content, wanted, 30)[1])) == 30
    wide = workbook(data=[HEADER, *[{"A": "p", "ALL": 1}] * 11])  # ALL is the thousandth column
    monkeypatch.setattr(openpyxl, "load_workbook", None)
    monkeypatch.setattr(reader, "MAX_CELLS", 11_000)
    with pytest.raises(TooLarge, match="29 rows"):
        reader.find_sheet(content, wanted, 29)
    with pytest.raises(TooLarge, match="11,000 cells"):
        reader.find_sheet(wide, wanted, 30)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(workbook(data=[HEADER])[:900], "damaged"), (b"\xd0\xcf\x11\xe0....", "password")],
    ids=["cut", "xls"],
)
def test_a_workbook_that_cannot_be_opened_says_why(content, cause):
    with pytest.raises(Refused, match=cause):
        read_outcomes(content, DESIGN)


@pytest.mark.parametrize(
    ("number", "number_format", "text"),
    [
        (93, "0000", "0093"),
        (12345, "0000", "12345"),
        (1004, r"00\-000", "01-004"),
        (1004, "00-000", "01-004"),
        (7, '"K"000', "K007"),
        (7, '"P-"General', "P-7"),
        (1.1, "0.00", "1.10"),
        (1234, "#,##0_);[Red](#,##0)", "1,234"),
        (17, "@", "17"),
    ],
)
def test_an_id_is_read_as_the_sheet_shows_it(number, number_format, text):
    rows = read_outcomes(formatted_row((number, number_format), (1, "0.00"), (1.26, "0.0")), DESIGN)
    assert outcomes_in(rows) == {text: {"response": 1, "change": 1.26}}


@pytest.mark.parametrize(
    ("number", "number_format"), [(123456789, "0.00E+00"), (1.6, "0"), (1, '[=1]"A";0'), (1, ";;;")]
)
def test_an_id_whose_format_hides_its_value_is_a_problem(number, number_format):
    rows = read_outcomes(formatted_row((number, number_format), (1, "General")), DESIGN)
    assert ([line for line, _ in rows.problems], rows.rows) == ([2], [])


def test_a_percentage_is_read_as_shown_and_only_where_the_unit_is_one():
    content = formatted_row(("p", "General"), (1, "General"), (0.155, "0%"))
    outcomes = DESIGN.document()["outcomes"]
    outcomes["change"]["unit"] = "%"
    for source in (content, b"participant;change\np;15,5 %\n"):
        assert read_outcomes(source, design_with(outcomes=outcomes)).rows[0].values["change"] == "15.5"
    with pytest.raises(Refused, match=r"'15.5%' is not a number"):
        outcomes_in(read_outcomes(content, DESIGN))


def test_the_zero_that_a_program_stores_for_an_uncalculated_formula_is_refused():
    def with_result(result, calculated):
        changed = io.BytesIO()
        with (
            zipfile.ZipFile(io.BytesIO(workbook(data=[HEADER, ["p", "=2-1"]]))) as old,
            zipfile.ZipFile(changed, "w") as new,
        ):
            for name in old.namelist():
                part = re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % result, old.read(name))
                new.writestr(name, part.replace(b'fullCalcOnLoad="1"', b"") if calculated else part)
        return changed.getvalue()

    with pytest.raises(Refused, match="formulas with no result"):
        read_outcomes(with_result(0, calculated=False), DESIGN)
    assert outcomes_in(read_outcomes(with_result(1, calculated=True), DESIGN)) == {"p": {"response": 1}}


def formatted_row(*cells):
    book = openpyxl.Workbook()
    book.active.append(HEADER)
    for column, (value, number_format) in enumerate(cells, 1):
        book.active.cell(2, column, value).number_format = number_format
    return saved(book)
