"""Every command's place and name, and the options that all of them take."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Context, Option, Typer
from typer.core import TyperGroup

from equipoise.cli import (
    accounts,
    analysis,
    audit,
    demo,
    designs,
    exports,
    homes,
    imports,
    operations,
    participants,
    pharmacy,
    redcap,
    replay,
    simulation,
    sites,
    status,
    trials,
    validate,
)
from equipoise.cli.invocation import invocation_of
from equipoise.cli.printing import Answer, Page, show
from equipoise.errors import Refused

SECTIONS: dict[str, dict[str, Typer | Callable[..., Answer | None]]] = {
    "Plan": {
        "demo": demo.demo,
        "design": designs.design,
        "simulate": simulation.simulate,
        "calibrate": simulation.calibrate,
        "validate": validate.validate,
    },
    "Run": {
        "trial": trials.trials,
        "site": sites.sites,
        "randomize": participants.randomize,
        "outcome": participants.outcome,
        "participant": participants.participants,
        "import": imports.imports,
        "redcap": redcap.redcap,
        "kit": pharmacy.kits,
        "look-up": pharmacy.look_up,
    },
    "Inspect": {
        "status": status.status,
        "replay": replay.replay,
        "audit": audit.audit,
        "events": exports.events,
        "checkpoint": homes.checkpoint,
        "export": exports.export,
        "analyze": analysis.analyze,
    },
    "Operate": {
        "init": homes.init,
        "serve": operations.serve,
        "user": accounts.users,
        "token": accounts.tokens,
        "nightly": operations.nightly,
        "alerts": operations.alerts,
        "backup": homes.backup,
        "db": homes.db,
        "key": homes.key,
    },
}


class Sectioned(TyperGroup):
    """Lists the commands in the help under the headings of SECTIONS."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:11}", self.commands[name].get_short_help_str()) for name in names])


def command_tree() -> Any:
    """Build the tree of commands. Help is plain text, because Rich is slow to load."""
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
    app = Typer(cls=Sectioned, add_completion=False, rich_markup_mode=None, context_settings=settings)
    app.callback()(_equipoise)
    for section in SECTIONS.values():
        for name, command in section.items():
            if isinstance(command, Typer):
                app.add_typer(command, name=name)
            else:
                app.command(name)(command)
    tree = typer.main.get_command(app)
    shared = [option for option in tree.params if option.name in ("home", "json")]
    for below in _commands_under(tree):
        below.params.extend(shared)
        below.short_help = below.help.splitlines()[0]  # or a long summary is cut short
    return tree


def _commands_under(group: Any) -> Iterator[Any]:
    for command in getattr(group, "commands", {}).values():
        yield command
        yield from _commands_under(command)


def _note_home(context: Context, folder: str | None) -> None:
    if folder == "":
        raise Refused("--home is empty. Name a folder.")
    if folder is not None:
        invocation_of(context).home = Path(folder)


def _note_json(context: Context, wanted: bool) -> None:
    invocation_of(context).json |= wanted


def _print_version(context: Context, wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        number = version("equipoise")
        show(Answer({"version": number}, Page().line(f"equipoise {number}")), as_json=invocation_of(context).json)
        raise typer.Exit


HOME_HELP = "Default: $EQUIPOISE_HOME, or else ./equipoise-home."


def _equipoise(
    home: Annotated[
        str | None, Option(metavar="FOLDER", help=HOME_HELP, callback=_note_home, expose_value=False)
    ] = None,
    json: Annotated[
        bool, Option("--json", help="Print one JSON value.", callback=_note_json, expose_value=False, is_eager=True)
    ] = False,
    version: Annotated[bool, Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Bayesian response-adaptive randomization for clinical trials, with every decision replayable.

    Exit status: 0 done, 1 a check found a fault, 2 refused.
    """
