"""The command line, which only parses and prints. Each command imports its own libraries, so that all start fast."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

import typer

from equipoise.cli.invocation import Invocation
from equipoise.cli.printing import Answer, Page, complain, show
from equipoise.cli.tree import command_tree
from equipoise.errors import Refused

DONE, FAULT, REFUSED, BUG, INTERRUPTED = 0, 1, 2, 70, 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:
        _tune_process()
    given, invocation = list(sys.argv[1:] if arguments is None else arguments), Invocation()
    try:
        return FAULT if _run(given, invocation).fault else DONE
    except typer.Exit as stop:
        return stop.exit_code
    except BrokenPipeError:
        return DONE
    except Refused as refusal:
        status, failure = REFUSED, refusal
    except typer.TyperException as misuse:
        invocation.json |= "--json" in given  # the parser may have stopped before it came to that option
        status, failure = REFUSED, _usage_refusal(misuse)
    except OSError as error:
        status, failure = REFUSED, Refused(f"{error.filename or 'The system refused'}: {error.strerror or error}.")
    except (KeyboardInterrupt, typer.Abort):
        status, failure = INTERRUPTED, Refused("Interrupted. Nothing is half stored, so the command can be repeated.")
    except Exception as error:
        if os.environ.get("EQUIPOISE_TRACEBACK"):
            raise
        advice = "Please report it, with what the same command prints under EQUIPOISE_TRACEBACK=1."
        status, failure = BUG, Refused(f"This is a fault in Equipoise: {error!r:.300}. {advice}")
    complain(failure, as_json=invocation.json)
    return status


def _tune_process() -> None:
    """Make the settings that suit a process of its own, and that a program which calls `main` may not want."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and threads only slow them
    # Collecting the libraries' many objects at the exit would take a quarter of a short command's time.
    atexit.register(gc.freeze)


def _run(given: list[str], invocation: Invocation) -> Answer:
    for argument in given:
        if any("\ud800" <= character <= "\udfff" for character in argument):
            invocation.json = "--json" in given
            raise Refused(f"The argument {argument!r:.70} is not UTF-8 text.")
    tree = command_tree()
    with invocation.resources, tree.make_context("equipoise", given or ["--help"], obj=invocation) as context:
        answer: Answer = tree.invoke(context) or Answer(None, Page())
        show(answer, as_json=invocation.json)
        if answer.afterwards:
            invocation.json = False  # the one JSON value has been printed
            answer.afterwards()
    return answer


def _usage_refusal(misuse: typer.TyperException) -> Refused:
    context = getattr(misuse, "ctx", None)
    return Refused(f"{misuse.format_message()} See `{context.command_path if context else 'equipoise'} --help`.")
