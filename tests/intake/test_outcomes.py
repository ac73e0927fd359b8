import pytest

from equipoise.errors import NotFound, Refused, TooLarge
from equipoise.intake import Reading
from equipoise.intake.rows import read_outcomes
from tests.intake.files import DESIGN, IMPORTS, design_with, outcomes_in

CLEAN = (IMPORTS / "clean.csv").read_text(encoding="utf-8")
RIGHT = {
    "0017": {"response": 1, "change": 1.5},
    "0018": {"response": 0, "change": -0.25},
    "0019": {"response": 0, "change": 0},
    "0020": {},
}
HEADER = "participant,response,change\n"


def read(text, design=DESIGN, **options):
    return read_outcomes(text.encode(), design, Reading(**options))


def test_the_sample_files_give_the_clean_result():
    assert outcomes_in(read_outcomes(IMPORTS / "clean.csv", DESIGN)) == RIGHT
    assert outcomes_in(read_outcomes(IMPORTS / "european-excel.csv", DESIGN)) == RIGHT
    by_hand = read_outcomes(IMPORTS / "typed-by-hand.csv", DESIGN)
    assert outcomes_in(by_hand) == RIGHT | {"0020": {"response": None}}
    assert [row.line for row in by_hand.rows] == [4, 6, 7, 8]
    redcap = read_outcomes(IMPORTS / "redcap-longitudinal.csv", DESIGN, Reading({"participant": "record_id"}))
    assert outcomes_in(redcap) == RIGHT
    assert redcap.ignored == ["redcap_event_name", "smoker____99", "outcomes_complete"]


SAVED_AGAIN = {
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "sep line": "sep=~\n" + CLEAN.replace(",", "~"),
    "quoted and spaced": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "title with a stray quote": '"Review; January\nSite,main\n\n' + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n") + ",,,\n",
    "trailing separators on data only": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"),
    "short row": CLEAN.replace("0020,,", "0020"),
    "row names": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "joined files": CLEAN + CLEAN,
    "ids kept as text": CLEAN.replace("0017", '="0017"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "full-width digits": CLEAN.replace("1.5", "\uff11\uff0e\uff15"),
    "not available": CLEAN.replace("0020,,", "0020,#N/A,."),
    "wrapped note": CLEAN.replace("change", 'change,"Notes\n(free text)"').replace("1.5", '1.5,"a,\nb, c, d, e"'),
}


@pytest.mark.parametrize("how", SAVED_AGAIN)
def test_a_file_saved_another_way_gives_the_clean_result(how):
    assert outcomes_in(read(SAVED_AGAIN[how])) == RIGHT


@pytest.mark.parametrize(
    ("separator", "cells", "decimal", "expected"),
    [
        (",", ["1.500"], None, "1.500"),
        (",", ['"1,500"'], None, None),
        (",", ['"1,500"', "2.5"], None, None),
        (",", ['"1,500"'], ",", "1.500"),
        (",", ['"1,500"'], ".", "1500"),
        (",", ['"0,125"'], None, "0.125"),
        (",", ['"1,234.5"'], None, "1234.5"),
        (",", ['"1,234,567"'], None, "1234567"),
        (";", ["1,500"], None, None),
        (";", ["1.500"], None, None),
        (";", ["1,500", "2,5"], None, "1.500"),
        (";", ["1.500", "2,5"], None, None),
        (";", ["1.500", "2.5"], None, "1.500"),
        (";", ["1.500"], ",", "1500"),
        (";", ["1.234,5"], None, "1234.5"),
        (";", ["1\u00a0234,5"], None, "1234.5"),
        (";", ["1,5E-02"], None, "1.5E-02"),
        (";", ["1,5"], ".", None),
    ],
)
def test_a_decimal_mark_is_read_only_where_it_is_certain(separator, cells, decimal, expected):
    text = f"participant{separator}change\n" + "".join(f"p{separator}{cell}\n" for cell in cells)
    rows = read(text, decimal=decimal)
    if expected:
        assert rows.rows[0].values == {"change": expected}
    else:
        ((line, cause),) = rows.problems
        assert line == 2
        assert "--decimal" in cause


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("2,1,1,5", "more cells than there are headings"),
        ("2,1,5,", "needs quotes"),
        (",1,1.5", "no value for participant"),
        ("1.2E+11,1,1.5", "format the column as text"),
        ("01-Feb,1,1.5", "format the column as text"),
        ('2,1,"1.5', "quote is not closed"),
        ('2,1,"1.5\n3,1,1"', "takes in the rows up to line 4"),
    ],
)
def test_a_damaged_row_is_named_by_its_line(bad, cause):
    rows = read(f"{HEADER}1,0,0\n{bad}\n")
    assert [row.participant for row in rows.rows] == ["1"]
    ((line, problem),) = rows.problems
    assert line == 3
    assert cause in problem


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "the file is empty"),
        ("record_id,response\n1,1", {}, "--column participant=HEADER"),
        ("participant,responce\n1,1", {}, "--column response=HEADER"),
        ("participant,response,Response\n1,1,0", {}, "columns 2 and 3 could each be response"),
        (CLEAN, {"columns": {"change": "delta"}}, 'no column is headed "delta"'),
        (CLEAN, {"columns": {"chnage": "change"}}, 'did you mean "change"'),
        ("participant,response\n1,1", {"recode": {"change": {"a": "b"}}}, "no column for change"),
        (CLEAN, {"encoding": "klingon"}, "--encoding"),
        (CLEAN, {"timezone": "Leeds"}, "--timezone"),
    ],
)
def test_a_file_whose_columns_are_unclear_is_refused_with_the_option(text, options, cause):
    with pytest.raises(Refused, match=cause):
        read(text, **options)


def test_another_encoding_is_asked_for_and_then_read():
    content = f"{HEADER}K\u00f6ln-1,1,\n".encode("cp1252")
    with pytest.raises(Refused, match=r"line 2 .*--encoding"):
        read_outcomes(content, DESIGN)
    assert read_outcomes(content, DESIGN, Reading(encoding="cp1252")).rows[0].participant == "K\u00f6ln-1"


def test_one_header_feeds_several_fields_each_with_its_own_recoding():
    options = {
        "columns": {"Response": "score", "change": "SCORE"},
        "recode": {"response": {"3": "yes", "9": "", "Low": "no"}},
    }
    rows = read("participant,score\na,3.0\nb,9\nc, low\n", **options).rows
    assert [row.values.get("response") for row in rows] == ["yes", None, "no"]
    assert [row.values["change"] for row in rows] == ["3.0", "9", "low"]


def test_a_label_that_the_design_names_is_not_an_empty_cell():
    outcomes = DESIGN.document()["outcomes"]
    outcomes["response"]["missing"] = ["NA"]
    rows = read(f"{HEADER}NA,na,NA\nNone,none,\n", design_with(outcomes=outcomes)).rows
    assert [(row.participant, row.values) for row in rows] == [
        ("NA", {"response": "na"}),
        ("None", {"response": "none"}),
    ]


def test_ids_lose_a_point_zero_only_if_all_have_one():
    assert list(outcomes_in(read(f"{HEADER}17.0,1,\n18.0,1,\n"))) == ["17", "18"]
    assert list(outcomes_in(read(f"{HEADER}17.0,1,\n17.1,1,\n"))) == ["17.0", "17.1"]


def test_files_past_the_limits_or_absent_are_refused(tmp_path):
    with pytest.raises(NotFound):
        read_outcomes(tmp_path / "absent.csv", DESIGN)
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(100_000_001)
    with pytest.raises(TooLarge, match="100 MB"):
        read_outcomes(tmp_path / "big.csv", DESIGN)
    with pytest.raises(TooLarge, match="1,000,000 rows"):
        read(HEADER + "1,1,1\n" * 1_000_001)


def test_progress_rises_to_its_total():
    calls = []
    read_outcomes((HEADER + "1,1,1\n" * 30_000).encode(), DESIGN, progress=lambda *call: calls.append(call))
    assert len(calls) > 2
    assert calls == sorted(calls)
    assert calls[-1] == (30_001, 30_001)
