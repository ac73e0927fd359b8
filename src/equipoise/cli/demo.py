"""A made-up trial to look at."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from equipoise.cli.audit import audit_page
from equipoise.cli.invocation import invocation_of
from equipoise.cli.operations import LOOPBACK, Port
from equipoise.cli.printing import GOOD, HEADING, Answer, Page, progress_bar
from equipoise.cli.replay import replay_page
from equipoise.cli.status import status_page
from equipoise.errors import Refused

if TYPE_CHECKING:
    from equipoise.service.demo import Demo
    from equipoise.service.home import Home


def demo(
    context: Context,
    serve: Annotated[bool, Option("--serve", help="Open the console on it, with an account for each role.")] = False,
    port: Port = 8000,
) -> Answer:
    """Run a made-up trial, replay a decision and audit the log.

    Its home is temporary, unless --home names a new or an empty folder to keep it in.
    """
    from equipoise.service.demo import is_vacant, open_demo_home, populate

    invocation = invocation_of(context)
    if serve:
        port = _free_port(port)
    kept = invocation.home if invocation.home and is_vacant(invocation.home) else None
    folder = kept or Path(invocation.resources.enter_context(TemporaryDirectory(prefix="equipoise-demo-")))
    with progress_bar("Running a made-up trial"):
        made = populate(folder)
    home = invocation.resources.enter_context(open_demo_home(folder, interface="cli"))
    answer = _serving(home, port) if serve else _walk_through(home, made)
    if kept:
        answer.page.heading(f"The trial is kept in {kept}.")
    elif invocation.home:
        answer.page.heading(f"{invocation.home} is not an empty folder, so it is untouched and the trial is not kept.")
    else:
        answer.page.heading("To keep such a trial: equipoise demo --home FOLDER")
    return answer


def _free_port(port: int) -> int:
    """Check that the port can be used before any password is printed. Port 0 means any free port."""
    import socket

    try:
        with socket.create_server((LOOPBACK, port)) as probe:
            return int(probe.getsockname()[1])
    except OSError:
        raise Refused(f"Port {port} cannot be used. Give another --port.") from None


def _walk_through(home: "Home", made: "Demo") -> Answer:
    from equipoise.service.demo import TRIAL

    trial = home.trial(TRIAL)
    status, replayed, audited = trial.status(), trial.replay(made.latest), trial.audit()
    page = Page().line("A made-up trial, run through the real store", HEADING)
    page.paragraph(
        f"{made.participants} participants were randomized over {made.days} days, and their sites were told only a "
        f"kit's code. Outcomes came weeks later, and the response of {made.corrected} was corrected with a reason."
    )
    for command, part in (
        (f"status {TRIAL}", status_page(status)),
        (f"replay {TRIAL} {made.latest}", replay_page(replayed)),
        (f"audit {TRIAL}", audit_page(audited)),
    ):
        page.heading(f"$ equipoise {command}", "bold magenta").extend(part)
    value = {"trial": TRIAL, "corrected": made.corrected, "status": status, "replay": replayed, "audit": audited}
    return Answer(value, page, fault=not (audited.ok and replayed.verified))


def _serving(home: "Home", port: int) -> Answer:
    from equipoise.daemon import server
    from equipoise.service.demo import ACCOUNTS, TRIAL, add_accounts

    passwords, url = add_accounts(home), f"http://{LOOPBACK}:{port}/"
    rows = ([name, ACCOUNTS[name].role, password] for name, password in passwords.items())
    page = Page().line(f"The console of a made-up trial is at {url} until you press Ctrl-C.", GOOD)
    page.line().table(["Account", "Role", "Password"], rows, left=3)
    value = {"trial": TRIAL, "url": url, "passwords": passwords}
    return Answer(value, page, afterwards=lambda: server.serve(home, LOOPBACK, port))
