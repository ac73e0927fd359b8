from datetime import UTC, datetime

import pytest

from equipoise.errors import Refused
from equipoise.intake.dates import moment_of


@pytest.mark.parametrize("text", ["2027-03-04 10:00 CST", "4 Mar 2027 10:00 am cst"])
def test_the_refusal_of_a_zone_abbreviation_names_it_and_says_what_to_write(text):
    with pytest.raises(Refused, match=r"CST is not read as a time zone.*offset.*--timezone"):
        moment_of(text, None, UTC)


@pytest.mark.parametrize("text", ["2027-03-04 10:00 -06:00", "2027-03-04 16:00 UTC", "4 Mar 2027 16:00 GMT"])
def test_an_offset_and_the_names_of_utc_are_read(text):
    assert moment_of(text, None, UTC) == datetime(2027, 3, 4, 16, tzinfo=UTC)
