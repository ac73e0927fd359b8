"""What holds for every command."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from equipoise.cli.tree import command_tree
from tests.cli.processes import COMMAND, on_terminal
from tests.trials import EXAMPLES, ROOT


def every_command(command=None, path=""):
    command = command or command_tree()
    if not hasattr(command, "commands"):
        return [path.strip()]
    return [found for name, below in command.commands.items() for found in every_command(below, f"{path} {name}")]


def test_every_command_has_help_the_shared_options_and_a_place_in_the_manual(cli):
    manual = (ROOT / "docs" / "cli.md").read_text()
    for command in every_command():
        helped = cli(command, "--help").out
        options = set(re.findall(r"^  (--[a-z-]+)", helped, re.MULTILINE))
        assert {"--home", "--json"} <= options
        assert f"`{command}" in manual
        assert [option for option in options if option not in manual] == []


def test_no_command_at_all_gives_the_help(cli):
    assert "randomize" in cli("").out


def test_the_version_is_the_package_s(cli):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert cli("--version").out == f"equipoise {version}\n"
    assert cli.json("--version") == {"version": version}


@pytest.mark.parametrize(
    "words", ["--home h --json trial list", "trial --home=h --json list", "trial list --json --home h"]
)
def test_home_and_json_stand_anywhere(cli, words):
    cli("--home h trial start", EXAMPLES / "thompson.toml")
    assert [trial["id"] for trial in json.loads(cli(words).out)] == ["thompson"]


def test_the_option_beats_the_environment_which_beats_the_default(cli, monkeypatch, tmp_path):
    assert cli.json("init")["home"] == str(tmp_path / "equipoise-home")
    monkeypatch.setenv("EQUIPOISE_HOME", "named")
    assert cli.json("init")["home"] == str(tmp_path / "named")
    assert cli.json("init --home given")["home"] == str(tmp_path / "given")


def test_an_empty_home_option_is_not_taken_for_the_working_folder(cli, tmp_path):
    assert "--home" in cli.refusal("init --home", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "words",
    ["status t", "randomize t P --site s", "trial list", "audit t", "nightly", "backup b", "db upgrade", "user list"],
)
def test_a_command_that_needs_a_home_makes_none(cli, tmp_path, words):
    assert "equipoise init" in cli.refusal(words)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("status nothing", "no trial 'nothing'"),
        ("status thompson --as-of soon", "--as-of"),
        ("status thompson --as-of 99999999999999999999999", "no event"),
        ("status thompson --no-such-option", "--no-such-option"),
        ("randomise thompson P", "randomise"),
        ("randomize thompson P", "--site"),
        ("trial", "Missing command"),
        ("randomize thompson P --site main --stratum mild", "FACTOR=LEVEL"),
        ("randomize thompson P\udcff --site main", "UTF-8"),
        ("design check nowhere.toml", "nowhere.toml"),
        ("design new no/such/folder.toml", "no/such/folder.toml"),
        ("init --home equipoise-home/key/below", "Cannot set up"),
        ("export thompson --csv no/such/folder.csv", "no such folder"),
        ("export thompson --csv equipoise-home/key", "in use"),
        ("export thompson --csv equipoise-home/accounts.jsonl", "in use"),
        ("export thompson --bundle equipoise-home/heads/thompson", "in use"),
        ("audit thompson --report equipoise-home/checkpoints/report.html", "in use"),
        ("audit thompson --report .", "is a folder"),
        ("audit", "TRIAL or --bundle"),
    ],
)
def test_a_refusal_is_one_json_value_and_a_message(cli, words, cause):
    cli.start("thompson")
    ran = cli(words, "--json", status=2)
    assert cause in json.loads(ran.out)["message"]
    assert cause in ran.err


def test_an_option_s_value_is_not_taken_for_an_option(cli):
    cli.start("thompson")
    assert "is paused" in cli("trial pause thompson --reason --json").out


def test_a_bug_is_not_reported_as_a_fault_or_a_refusal(cli, monkeypatch):
    monkeypatch.delenv("EQUIPOISE_TRACEBACK")
    monkeypatch.setattr("equipoise.design.template", lambda kind: 1 / 0)
    assert "ZeroDivisionError" in cli("design new", status=70).err


def test_text_is_neither_markup_nor_an_escape_and_a_narrow_terminal_cuts_nothing(cli):
    Path("d.toml").write_text((EXAMPLES / "thompson.toml").read_text().replace("Two arms", "Two\\u00a0arms"))
    assert "Two\u00a0arms" in cli("trial start d.toml").out
    participant = "[bold]P 1[/x] :smile:"
    receipt = cli.json("randomize thompson --site main", participant)["receipt"]
    status, shown = on_terminal("replay", "thompson", participant, columns=24)
    assert status == 0
    assert all(text in shown for text in (participant, receipt, "500,000,000 to 999,999,999", "\x1b[1"))
    refused = cli.refusal("design check", "\x1b[2J\x9b\u202e\n.toml")
    assert refused.rstrip("\n").isprintable()


def test_help_loads_no_heavy_library():
    code = "import sys; from equipoise.cli import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in loaded
    assert {"numpy", "scipy", "sqlalchemy", "pydantic", "rich", "fastapi"}.isdisjoint(loaded)


@pytest.mark.parametrize("words", ["--help", "--version"])
def test_a_closed_pipe_ends_quietly(words):
    reading, writing = os.pipe()
    os.close(reading)
    ran = subprocess.run([*COMMAND, words], stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (ran.returncode, ran.stderr) == (0, b"")


def test_ctrl_c_ends_with_a_line_and_no_traceback(cli):
    os.mkfifo("slow.toml")
    arguments = [*COMMAND, "design", "check", "slow.toml", "--json"]
    with (
        subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child,
        Path("slow.toml").open("w"),
    ):
        child.send_signal(signal.SIGINT)
        out, err = child.communicate(timeout=60)
    assert child.returncode == 130
    assert err == f"equipoise: {json.loads(out)['message']}\n"
