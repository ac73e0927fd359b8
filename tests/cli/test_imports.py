"""Files as users bring them, and public data from real trials."""

import re
from pathlib import Path

import pytest

from tests.cli.processes import on_terminal
from tests.trials import ROOT, SHARED_DATA, csv, needs_real_data

FILES = ROOT / "tests" / "data" / "imports"


@pytest.fixture
def trial(cli):
    cli("trial start", FILES / "design.toml")
    cli("import history imports", FILES / "history.csv")


def values(cli, trial="imports"):
    listed = cli.json(f"participant list {trial}")["participants"]
    return {each["participant"]: [entry["value"] for entry in each["outcomes"].values()] for each in listed}


@pytest.mark.usefixtures("trial")
@pytest.mark.parametrize(
    ("name", "options", "missing"),
    [
        ("clean", "", 0),
        ("european-excel", "", 0),
        ("typed-by-hand", "", 1),
        ("redcap-longitudinal", "--column participant=record_id", 0),
    ],
)
def test_each_good_file_gives_the_same_result_once(cli, name, options, missing):
    words, file, before = f"import outcomes imports {options}", FILES / f"{name}.csv", cli.events("imports")
    assert re.search(r"0018 +change +- +-0.25", cli(words, file, "--dry-run").out)
    assert cli.events("imports") == before
    cli(words, file)
    assert values(cli) == {"0017": [1, 1.5], "0018": [0, -0.25], "0019": [0, 0], "0020": [None, None]}
    arm = cli.json("status imports")["arms"]["B"]
    assert (arm["observed"], arm["pending"], arm["missing"]) == (1, 1 - missing, missing)
    assert "Nothing changed" in cli(words, file).out


@pytest.mark.usefixtures("trial")
@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("zeros-stripped", ["17", "0017", "zeros"]),
        ("contradicts-itself", ["line 2", "line 4"]),
        ("three-bad-rows", ["line 3", "line 4", "line 5"]),
    ],
)
def test_each_bad_file_is_refused_by_line_and_stores_nothing(cli, name, said):
    before, refusal = cli.events("imports"), cli.refusal("import outcomes imports", FILES / f"{name}.csv").lower()
    assert [words for words in said if words not in refusal] == []
    assert cli.events("imports") == before


@pytest.mark.usefixtures("trial")
def test_a_negative_value_is_no_option_and_a_correcting_file_needs_a_reason(cli):
    cli("outcome imports 0017 change=-0.25")
    assert values(cli)["0017"] == [None, -0.25]
    assert "reason" in cli.refusal("import outcomes imports", FILES / "clean.csv")
    assert cli.json("import outcomes imports --dry-run --reason query", FILES / "clean.csv")["corrections"] == 1
    cli("import outcomes imports --reason query", FILES / "clean.csv")
    assert values(cli)["0017"] == [1, 1.5]


def test_the_options_settle_how_a_file_is_read(cli):
    cli("trial start", FILES / "design.toml")
    text = "Kennung;site;arm;randomized_at;response;change\nZoë;main;1;03/04/2020 10:00;>=3;1,250\n"
    Path("h.csv").write_bytes(text.encode("cp1252"))
    options = "--encoding cp1252 --dates dmy --decimal , --timezone Europe/Berlin --column participant=Kennung"
    assert "FIELD:OLD=NEW" in cli.refusal(f"import history imports h.csv {options} --recode 1=B")
    cli(f"import history imports h.csv {options} --recode arm:1=B --recode response:>=3=1 --recode response:<3=0")
    record = cli.json("participant show imports Zoë")
    assert (record["arm"], record["randomized_at"]) == ("B", "2020-04-03T08:00:00Z")
    assert values(cli) == {"Zoë": [1, 1.25]}


@pytest.mark.usefixtures("trial")
def test_a_workbook_s_sheet_is_chosen_and_a_terminal_shows_progress(cli):
    book = pytest.importorskip("openpyxl").Workbook()
    for sheet, response in ((book.active, 0), (book.create_sheet("Final"), 1)):
        sheet.append(["participant", "response"])
        sheet.append(["0017", response])
    book.save("o.xlsx")
    status, shown = on_terminal("import", "outcomes", "imports", "o.xlsx", "--sheet", "Final")
    assert (status, "Importing" in shown) == (0, True)
    assert values(cli)["0017"] == [1, None]


def start(cli, arms, outcomes, target="y", more=""):
    Path("d.toml").write_text(
        f'id = "t"\ntitle = "t"\narms = {arms}\nmax_participants = 20000\nsites = ["new"]\nmasking = "open"\n'
        + "".join(
            f'[outcomes.{name}]\nbetter = "lower"\nfollow_up_days = 0\n{keys}\n' for name, keys in outcomes.items()
        )
        + f'[allocation]\nrule = "best"\ntarget = "{target}"\nburn_in = 0\nupdate_every = 1\nmin_share = 0\n{more}'
    )
    cli("trial start d.toml")


BINARY = 'type = "binary"\nprior = { alpha = 1, beta = 1 }'


def test_draws_are_previewed_and_then_used(cli):
    start(cli, ["A", "B"], {"y": BINARY}, more='posterior = "external"')
    Path("d.csv").write_bytes(csv(("A.y", "B.y"), *[(0.1, 0.2)] * 750, *[(0.3, 0.2)] * 250))
    assert re.search(
        r"^  A +0.1500 .* 0.7500 +0.0137 +0.7500$", cli("import draws t d.csv --dry-run").out, re.MULTILINE
    )
    assert cli.events("t") == 1
    cli("import draws t d.csv --data-as-of 1")
    cli("randomize t P-1 --site new")
    assert cli.json("replay t P-1")["weights"] == {"A": 750_000_000, "B": 250_000_000}
    assert "1,000 draws" in cli("replay t P-1").out


def carries_on(cli, imported, observed, prob_best, within):
    """The published figures come out, and the next participant is drawn with them."""
    status = cli.json("status t")
    assert status["participants"] == imported
    assert [arm["observed"] for arm in status["arms"].values()] == observed
    assert [arm["prob_best"] for arm in status["arms"].values()] == pytest.approx(prob_best, abs=within)
    cli("randomize t live-1 --site new")
    replayed, audited = cli.json("replay t live-1"), cli.json("audit t")
    assert replayed["verified"]
    assert list(replayed["probabilities"].values()) == pytest.approx(prob_best, abs=within)
    assert (audited["ok"], audited["decisions"], audited["imported"]) == (True, 1, imported)
    return status["arms"]


@needs_real_data
def test_the_indomethacin_trial_gives_its_figures(cli):
    start(cli, ["indomethacin", "placebo"], {"y": BINARY})
    columns = "--column participant=id --column arm=rx --column y=outcome"
    recodes = (
        "--recode arm:1_indomethacin=indomethacin --recode arm:0_placebo=placebo --recode y:1_yes=1 --recode y:0_no=0"
    )
    cli(f"import history t {columns} {recodes}", SHARED_DATA / "indo_rct.csv")
    arms = carries_on(cli, 602, [295, 307], [0.99767719, 0.00232281], 1e-8)
    assert [arm["reported_mean"] for arm in arms.values()] == pytest.approx([27 / 295, 52 / 307])


IST = "import history t --column participant=row --column site=HOSPNUM"


@needs_real_data
def test_the_stroke_trial_s_aspirin_comparison_gives_its_figures(cli):
    start(cli, ["aspirin", "none"], {"y": BINARY + '\ncodes = { 1 = 1, 2 = 1, 3 = 0, 4 = 0 }\nmissing = ["0", "9"]'})
    cli(
        f"{IST} --column arm=RXASP --column y=OCCODE --recode arm:Y=aspirin --recode arm:N=none",
        SHARED_DATA / "ist.csv",
    )
    arms = carries_on(cli, 19_435, [9_639, 9_646], [0.96386093, 0.03613907], 1e-8)
    assert [arm["reported_mean"] for arm in arms.values()] == pytest.approx([6_000 / 9_639, 6_125 / 9_646])


@needs_real_data
def test_the_stroke_trial_s_heparin_utility_gives_its_figures(cli):
    harm = BINARY + '\nif_missing = "exclude"'
    utility = '[utility]\npopulation = "All"\nweights = { ID14 = -10, TRAN14 = -3 }\nprior = { alpha = 0.25 }'
    start(cli, ["N", "L", "M"], {"ID14": harm, "TRAN14": harm}, "utility", utility)
    cli(f"{IST} --column arm=RXHEP --recode arm:H=M", SHARED_DATA / "ist.csv")
    carries_on(cli, 19_435, [9_718, 4_861, 4_856], [0.144937, 0.828963, 0.026099], 2e-6)


@needs_real_data
def test_the_dystonia_trial_gives_its_figures(cli):
    score = 'type = "continuous"\nunit = "points"\nrange = [0, 87]\nprior = { mean = 45, n = 1, sd = 12, df = 2 }'
    start(cli, ["1", "2", "3"], {"y": score})
    cli(
        "import history t --column participant=uid --column arm=treat --column y=twstrs_w4",
        SHARED_DATA / "cdystonia.csv",
    )
    carries_on(cli, 109, [36, 35, 35], [0.73008303, 0.23434667, 0.03557030], 1e-8)


def test_draws_keep_their_provenance_and_a_plan_guards_an_import(cli):
    start(cli, ["A", "B"], {"y": BINARY}, more='posterior = "external"')
    Path("h.csv").write_bytes(csv(("participant", "arm", "y"), *((f"H{n}", "A", 1) for n in range(201))))
    assert "H200" not in cli("import history t h.csv --dry-run").out
    assert "H200" in cli("import history t h.csv --dry-run --all").out
    plan = cli.json("import history t h.csv --dry-run")["plan"]
    assert cli.json(f"import history t h.csv --plan {plan[::-1]}", status=2)["code"] == "stale"
    cli(f"import history t h.csv --plan {plan}")
    Path("d.csv").write_bytes(csv(("A.y", "B.y"), (0.1, 0.2), (0.3, 0.2)))
    Path("model.stan").write_bytes(b"abc")
    cli("import draws t d.csv --model-file model.stan --software CmdStan --diagnostics converged")
    stored = cli.json("events t --type DrawsUploaded")["events"][0]["data"]
    assert (stored["software"], stored["diagnostics"]) == ("CmdStan", "converged")
    assert stored["model_file"].startswith("model.stan ba7816bf")  # the published SHA-256 of "abc"
