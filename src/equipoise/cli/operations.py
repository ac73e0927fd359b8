"""The daemon, the nightly check and the alerts."""

from typing import TYPE_CHECKING, Annotated

from typer import Context, Option, Typer

from equipoise.cli.invocation import home_of
from equipoise.cli.printing import BAD, GOOD, NOTE, Answer, Page, complain, counted
from equipoise.errors import Refused

if TYPE_CHECKING:
    from equipoise.service.alerts.delivery import Delivery
    from equipoise.service.home import Home

LOOPBACK = "127.0.0.1"
Port = Annotated[int, Option("--port", metavar="PORT", min=0, max=65_535, help="The port to listen on.")]

alerts = Typer(help="List the alerts, send those that are queued, or test their recipients.")


def serve(
    context: Context,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = LOOPBACK,
    port: Port = 8000,
) -> None:
    """Run the API, the console and the nightly check until stopped."""
    from equipoise.daemon import server

    server.serve(home_of(context), host, port)


def nightly(
    context: Context,
    if_due: Annotated[bool, Option("--if-due", help="Run only if today's check has not. For cron.")] = False,
) -> Answer:
    """Run the nightly check now, and send its alerts. Unblinded."""
    from equipoise.service.nightly import run_nightly
    from equipoise.service.nightly.notices import FAULTS

    home = home_of(context)
    run = run_nightly(home, force=not if_due)
    if run is None:
        page = Page().line("Today's check is done, or under way on another node.")
        return then_alerting(context, Answer({"ran": False}, page))
    checked = counted(len(run.summary.audited), "trial")
    page = Page().line(f"PASSED. No fault in {checked}.", GOOD) if run.ok else Page().line("FAILED.", BAD)
    for heading, style, is_fault in (("Faults", BAD, True), ("Warnings", NOTE, False)):
        if details := [detail for detail in run.details if (detail.kind in FAULTS) == is_fault]:
            page.heading(heading, style)
        for detail in details:
            page.paragraph(f"{detail.trial or 'The installation'} ({detail.kind}): {detail.message}", indent="  - ")
    if run.summary.audited:
        page.line().table(["Trial", "Events audited"], run.summary.audited.items())
    value = {"ran": True, "ok": run.ok, "summary": run.summary, "details": run.details}
    return then_alerting(context, Answer(value, page, fault=not run.ok))


@alerts.command("list")
def list_raised(
    context: Context,
    trial: Annotated[str | None, Option("--trial", metavar="TRIAL", help="Of this trial only.")] = None,
    offset: Annotated[int, Option(metavar="N", min=0, help="Skip this many.")] = 0,
    limit: Annotated[int, Option(metavar="N", min=1, help="List at most this many.")] = 50,
) -> Answer:
    """List every alert, whether or not it was sent, newest first. Unblinded."""
    from equipoise.service.alerts.history import list_alerts

    home = home_of(context)
    found = list_alerts(home, home.owner, trial and home.trial(trial).id, limit, offset)
    rows = ([each.raised_at, each.trial, each.site, each.kind, each.delivery, each.message] for each in found)
    page = Page().table(["Raised", "Trial", "Site", "Kind", "Delivery", "Message"], rows, left=6)
    return Answer(found, page if found else Page().line("There is no alert."))


@alerts.command()
def send(context: Context) -> Answer:
    """Send the alerts that are due. A running daemon does this itself."""
    from equipoise.service.alerts.delivery import deliver_alerts

    return _deliveries(deliver_alerts(home_of(context)), "No alert was due.")


@alerts.command()
def test(context: Context) -> Answer:
    """Send a test alert to every recipient in settings.toml."""
    from equipoise.service.alerts.delivery import send_test_alerts

    return _deliveries(send_test_alerts(home_of(context)), "settings.toml names no recipient.")


def then_alerting(context: Context, answer: Answer) -> Answer:
    """Send the queued alerts once the answer is out, since there may be no daemon to do it."""
    home = home_of(context)
    return Answer(answer.value, answer.page, answer.fault, afterwards=lambda: _deliver(home))


def _deliver(home: "Home") -> None:
    from equipoise.service.alerts.delivery import deliver_alerts

    try:
        failures = [f"{each.recipient}: {each.failure}" for each in deliver_alerts(home) if each.failure]
    except Refused as refusal:
        failures = [refusal.message, *refusal.problems]
    if failures:
        complain(Refused("Some alerts were not sent, and stay queued.", failures), as_json=False)


def _deliveries(done: "list[Delivery]", if_none: str) -> Answer:
    rows = ([each.recipient, each.kind, each.failure or "sent"] for each in done)
    page = Page().table(["Recipient", "Alert", "Result"], rows, left=3) if done else Page().line(if_none)
    return Answer(done, page, fault=any(each.failure for each in done))
