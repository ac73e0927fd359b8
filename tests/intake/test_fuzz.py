"""Whatever bytes a file holds, it is read or refused."""

import io
import zipfile
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.errors import Refused
from equipoise.intake import Reading
from equipoise.intake.draws import read_draws
from equipoise.intake.rows import read_history, read_kits, read_outcomes
from tests.intake.files import DESIGN, workbook

pytestmark = pytest.mark.usefixtures("capped")

HEADER = ["participant", "site", "arm", "code", "randomized_at", "change", "A.response"]
TEXT = (",".join(HEADER) + '\n17,main,A,K1,4 Mar 2026 14:30+01:00,"1,5",0.5\n18,main,B,K2,2026-03-04,2,0.1\n').encode()
BOOK = workbook(data=[HEADER, [17, "main", "A", "K1", date(2026, 3, 4), 1.5, 0.5]])
PIECES = st.sampled_from([b",", b";", b'"', b"\n", b"\r", b"\0", b"9", b"1e999", b"NaN", b"sep=", b"-", b"<", b"/"])
EDITS = st.lists(st.tuples(st.integers(0, 6000), st.integers(0, 5), PIECES | st.binary(max_size=4)), max_size=4)
READINGS = st.builds(
    Reading,
    dates=st.sampled_from([None, "dmy"]),
    decimal=st.sampled_from([None, ","]),
    timezone=st.sampled_from(["UTC", "Europe/London"]),
    encoding=st.sampled_from(["utf-8-sig", "latin-1"]),
)


def edited(content, edits):
    for place, cut, piece in edits:
        at = place % (len(content) + 1)
        content = content[:at] + piece + content[at + cut :]
    return content


def with_edited_sheet(content, edits):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, edited(old.read(name), edits if "worksheets/" in name else []))
    return result.getvalue()


@pytest.mark.parametrize("examples", [50, pytest.param(10_000, marks=pytest.mark.campaign)])
@pytest.mark.parametrize(
    ("sound", "damage"), [(TEXT, edited), (BOOK, edited), (BOOK, with_edited_sheet)], ids=["csv", "zip", "sheet"]
)
def test_a_damaged_file_is_read_or_refused(sound, damage, examples):
    @settings(max_examples=examples, deadline=None, database=None)
    @given(EDITS, READINGS)
    def check(edits, reading):
        for read in (read_history, read_outcomes, read_kits, read_draws):
            try:
                found = read(damage(sound, edits), DESIGN, reading)
            except Refused as refusal:
                assert refusal.message
            else:
                if read is not read_draws:
                    assert not {row.line for row in found.rows} & {line for line, _ in found.problems}

    check()
