import re

import pytest

from equipoise.design import KINDS, Design, cautions, design_hash, load_design, parse_design, template
from equipoise.design.model import Allocation, StoppingRule
from equipoise.design.outcomes import Binary, Continuous, Ordinal
from equipoise.design.utility import Utility
from equipoise.errors import NotFound, Refused, TooLarge
from tests.design.documents import EXAMPLES, design_with, problems_with, varied

TEXT = (EXAMPLES / "utility.toml").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["thompson", "threshold", "utility", "four-arm", "five-arm"])
def test_the_examples_load(name):
    assert load_design(EXAMPLES / f"{name}.toml").id == name


@pytest.mark.parametrize("kind", KINDS)
def test_each_template_passes_with_no_caution_but_to_simulate_it(kind):
    (caution,) = cautions(parse_design(template(kind)))
    assert "simulation" in caution


def test_an_unknown_template_is_refused():
    with pytest.raises(Refused, match='did you mean "minimization"'):
        template("minimisation")


def test_a_file_from_a_windows_editor_is_the_same_design(tmp_path):
    (tmp_path / "d.toml").write_bytes(b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode())
    assert design_hash(load_design(tmp_path / "d.toml")) == design_hash(parse_design(TEXT))


def test_accents_are_one_spelling_however_they_were_stored():
    design = parse_design(TEXT.replace("leeds", "ko\u0308ln").replace("\n", "\r"))
    assert design.sites == ["k\u00f6ln", "york"]


def test_the_hash_ignores_spelling_and_follows_meaning():
    same = TEXT.replace("value = 0.3", "value = 3e-1  # thirty per cent")
    other = TEXT.replace("value = 0.3", "value = 0.31")
    assert design_hash(parse_design(same)) == design_hash(parse_design(TEXT)) != design_hash(parse_design(other))


def test_files_that_cannot_be_read_are_refused_with_the_cause(tmp_path):
    with pytest.raises(NotFound):
        load_design(tmp_path / "absent.toml")
    with pytest.raises(Refused, match="cannot read"):
        load_design(tmp_path)
    for content, kind, cause in [
        (b"#" * 1_000_001, TooLarge, "1 MB"),
        (TEXT.encode("utf-16"), Refused, "save it as UTF-8"),
        (b'id = "a"\ntitle = \n', Refused, "line 2"),
        ("id = \u201ca\u201d".encode(), Refused, "straight quotes"),
        (b"id = " + b"[" * 5000, Refused, "not valid TOML"),
    ]:
        (tmp_path / "d.toml").write_bytes(content)
        with pytest.raises(kind, match=cause):
            load_design(tmp_path / "d.toml")


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({"allocation.max_shar": 0.5}, 'allocation.max_shar: unknown key; did you mean "max_share"?'),
        ({"outcomes.pain.prior.meen": 1}, 'outcomes.pain.prior.meen: unknown key; did you mean "mean"?'),
        ({"outcomes.pain.better": None}, 'outcomes.pain.better: is required; use "higher" or "lower"'),
        (
            {"outcomes.pain.type": "real"},
            'outcomes.pain.type: must be "binary" or "continuous" or "ordinal" or "time_to_event"',
        ),
        ({"allocation.min_share": "10%"}, 'allocation.min_share: must be a number or a list or a table, not "10%"'),
        ({"allocation.min_share": {"A": 2}}, "allocation.min_share.A: must be at most 1, not 2"),
        ({"allocation.power": -1}, "allocation.power: must be at least 0, not -1"),
        ({"utility.prior": {"alpha": [1, 0]}}, "utility.prior.alpha[2]: must be at least 0.001, not 0"),
        ({"utility.prior": {"mean": 1, "n": 1}}, "utility.prior.sd: is required"),
        ({"max_participants": True}, "max_participants: must be a whole number, not true"),
        ({"stopping.0.margin": float("nan")}, "stopping[1].margin: must be a finite number, not NaN"),
    ],
)
def test_a_wrong_key_is_worded_once_in_the_users_terms(edits, expected):
    assert problems_with(edits) == (expected,)


def test_faults_within_keys_and_between_keys_are_reported_together():
    edits = {
        "masking": "double",
        "outcomes.response.prior.alpha": 0,
        "allocation.power": "half",
        "allocation.min_share": 0.5,
        "utility.weights.toxicity": 1,
        "stopping.0.margin": 20,
        "control": "placebo",
    }
    keys = {problem.partition(":")[0] for problem in problems_with(edits)}
    assert keys == {key.replace(".0", "[1]") for key in edits}


def test_a_logged_design_opens_even_if_the_checks_would_now_refuse_it():
    edits = {"allocation.threshold": 0.5}
    assert problems_with(edits)
    assert Design.model_validate(varied(edits)).target.priors == design_with({}).target.priors


def test_the_reference_has_a_working_example_and_names_every_key():
    page = (EXAMPLES.parent / "docs" / "design-file.md").read_text(encoding="utf-8")
    assert parse_design(page.split("```toml")[1].split("```")[0]).id == "two-arm"
    for model in (Design, Allocation, StoppingRule, Binary, Continuous, Ordinal, Utility):
        for key in model.model_fields:
            assert re.search(rf"`\[*{key}\b", page), key
