from pathlib import Path

import pytest


@pytest.fixture
def arrest(cli):
    """ARREST's published counts, with its win accepted."""
    cli.start("arrest")
    outcomes = {"ACLS": [1] + [0] * 14, "ECMO": [1] * 6 + [0] * 8 + ["withdrew"]}
    rows = [f"{arm}-{n},main,{arm},{value}" for arm in outcomes for n, value in enumerate(outcomes[arm])]
    Path("history.csv").write_text("\n".join(["participant,site,arm,survival", *rows]))
    cli("import history arrest history.csv")
    cli("trial verdict accept arrest 1 --reason Minuted")


def test_the_report_and_the_terminal_give_the_same_figures_and_say_that_they_are_unblinded(cli, arrest):
    shown = cli("analyze arrest --report arrest.html").out
    for text in shown, Path("arrest.html").read_text():
        assert "0.0366 to 0.5925" in text and "0.9861" in text and "6 of 14" in text
        assert "Unblinded" in text and "Provisional" in text
    summary = Path("arrest.html").read_text().split("<h2>")[0]
    assert "These verdicts took effect. Win: ECMO." in summary
    assert "Wrote arrest.html." in shown
    cli("trial close arrest")
    assert cli.json("analyze arrest --report arrest.html")["provisional"] is False
    assert "Provisional" not in Path("arrest.html").read_text()


def test_a_report_that_cannot_be_written_is_refused(cli, arrest):
    assert "there is no such folder" in cli.refusal("analyze arrest --report nowhere/arrest.html")


def test_a_refused_analysis_leaves_an_earlier_report_as_it_was(cli, arrest):
    Path("arrest.html").write_text("earlier")
    assert "Choose from survival" in cli.refusal("analyze arrest --target death --report arrest.html")
    assert Path("arrest.html").read_text() == "earlier"
