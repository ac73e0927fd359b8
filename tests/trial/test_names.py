from itertools import product

import pytest

from equipoise.errors import NotFound, Refused
from equipoise.service.permissions import Caller, Grant
from equipoise.trial.names import Names, are_alike
from tests.trials import assert_sound, csv, design, records, refusal

READ_THE_SAME = [
    ("LDS 010", "LDS  010"),
    ("LDS 010", "LDS010"),
    ("LDS 010", "lds_010"),
    ("L-001", "L\N{EN DASH}001"),
    ("L-001", "L\N{MINUS SIGN}001"),
    ("L-001", "L - 001"),
    ("L-001", "\N{FULLWIDTH LATIN CAPITAL LETTER L}-00\N{FULLWIDTH DIGIT ONE}"),
    ("P-7", "\N{CYRILLIC CAPITAL LETTER ER}-7"),
    ("P-7", "P-\N{ARABIC-INDIC DIGIT SEVEN}"),
    ("P-7", "P-7\N{VARIATION SELECTOR-16}"),
    ("943 476 5919", "9434765919"),
    ("01004", "01-004"),
    ("01-004", "01 004"),
]


def test_an_id_that_reads_the_same_finds_the_participant_and_never_draws_again(home):
    for number, (known, retyped) in enumerate(READ_THE_SAME):
        trial = home.start_trial(design(id=f"t{number}", masking="pharmacist"))
        trial.randomize(known, "main")
        assert refusal(trial.randomize, retyped, "main") == ("likely_duplicate", "participant")
        assert trial.participant(retyped).participant == trial.look_up(retyped).participant == known
        assert trial.unblind(retyped, "Collapse").participant == known
        assert [found.participant for found in trial.participants(search=retyped).participants] == [known]


def test_ids_that_split_their_digits_differently_are_two_people(home):
    trial = home.start_trial(design())
    for participant in ("1-11", "11-1", "1-101", "A1", "B1"):
        trial.randomize(participant, "main")
    assert refusal(trial.randomize, "11-01", "main")[0] == "likely_duplicate"
    assert trial.participant("11 1").participant == "11-1"
    assert refusal(trial.participant, "111") == ("inexact_id", "participant")


def test_a_file_cannot_bring_in_a_name_that_is_alike_to_another(home):
    trial = home.start_trial(design(masking="kit", sites=["main", "St Mary"]))
    trial.add_site("07")
    trial.import_kits(csv(("code", "arm", "site"), ("0041", "A", "st  mary")))
    with pytest.raises(Refused, match="'41' is a likely duplicate of '0041'"):
        trial.import_kits(csv(("code", "arm", "site"), ("41", "A", "St Mary")))
    header = ("participant", "site", "arm", "kit")
    for rows, cause in [
        ([("H1", "7", "A", "")], "7.* like.*07"),
        ([("H1", "St Mary", "A", "41")], "'41' is a likely duplicate of '0041'"),
        ([("H 1", "main", "A", ""), ("H1", "main", "B", "")], "'H1' is a likely duplicate of 'H 1'"),
        ([("H1", "main", "A", "X-1"), ("H2", "main", "B", "X1")], "'X1' is a likely duplicate of 'X-1'"),
    ]:
        with pytest.raises(Refused, match=cause):
            trial.import_history(csv(header, *rows))
    assert refusal(trial.add_site, "StMary") == ("likely_duplicate", "site")
    twice = design(masking="kit", sites=["main", "St Mary", "7"])
    assert refusal(trial.amend, twice, reason="A site") == ("likely_duplicate", "design")


def test_a_number_is_never_issued_that_reads_like_an_imported_one(home):
    trial = home.start_trial(design(masking="pharmacist"))
    trial.import_history(csv(("participant", "site", "arm", "number"), ("H1", "main", "A", "R2")))
    assert trial.randomize("P1", "main").number == "R-0003"
    assert trial.look_up("r 0003").participant == "P1"
    assert_sound(home, trial)


def test_a_refusal_tells_a_site_nothing_about_another_sites_participant(home):
    trial = home.start_trial(design(sites=["main", "york"], strata={"sex": ["f", "m"]}))
    trial.randomize("Y-001", "york", {"sex": "f"})
    nurse = home.trial(trial.id, Caller("nurse", "test", (Grant("site", trial.id, ("main",)),)))
    messages = set()
    for sex in "fm":
        with pytest.raises(Refused) as refused:
            nurse.randomize("Y-001", "main", {"sex": sex})
        messages.add(str(refused.value))
    assert len(messages) == 1
    for attempt in (lambda: nurse.randomize("Y1", "main", {"sex": "f"}), lambda: nurse.participant("Y1")):
        with pytest.raises(Refused) as refused:
            attempt()
        assert "Y-001" not in str(refused.value)


def test_a_stored_trial_that_holds_such_pairs_finds_each_by_its_exact_spelling(awkward):
    trial = awkward.trial("pairs")
    assert [trial.participant(name).site for name in ("LDS 010", "lds010")] == ["St Mary", "StMary"]
    with pytest.raises(NotFound, match="Give the exact id"):
        trial.unblind("LDS-010", "Collapse")
    length = len(records(awkward, trial))
    assert trial.randomize("LDS010", "StMary").kit in ("41", "42")
    assert len(records(awkward, trial)) == length
    trial.record_outcomes("LDS010", {"response": 1})
    trial.amend(reason="New protocol", documents={"protocol": "0" * 64})
    assert trial.audit().findings == []


def test_the_index_finds_what_comparing_every_pair_finds():
    spellings = ["".join(letters) for length in range(1, 5) for letters in product("a-01", repeat=length)]
    names = Names()
    for name in spellings:
        names.add(name, name)
    for name in spellings[::3]:
        assert set(names.alike(name)) == {other for other in spellings if are_alike(name, other)}
