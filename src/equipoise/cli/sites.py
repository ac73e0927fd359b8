"""A trial's sites."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

from equipoise.cli.invocation import Reason, TrialId, trial_of
from equipoise.cli.printing import Answer, Page
from equipoise.cli.receipts import acknowledged

if TYPE_CHECKING:
    from equipoise.service.blinded import OutcomeState

Site = Annotated[str, Argument(metavar="SITE", help="The site's name.")]
ZONE_HELP = "The site's time zone, such as Europe/London."
OUTCOME_STATES: "tuple[OutcomeState, ...]" = ("recorded", "missing", "in follow-up", "due", "overdue")

sites = Typer(help="List, add, suspend and reinstate sites.")


@sites.command("list")
def list_sites(context: Context, trial: TrialId) -> Answer:
    """List the sites, with their recruitment and the state of their outcomes."""
    found = trial_of(context, trial).progress().sites
    rows = (
        [name, "suspended" if site.suspended else "open", site.last_randomized_at, site.participants]
        + [site.outcomes.get(state, 0) for state in OUTCOME_STATES]
        for name, site in found.items()
    )
    headers = ["Site", "State", "Last randomized", "Participants", *map(str.capitalize, OUTCOME_STATES)]
    return Answer(found, Page().table(headers, rows, left=3))


@sites.command()
def add(
    context: Context,
    trial: TrialId,
    site: Site,
    zone: Annotated[str | None, Option("--zone", metavar="ZONE", help=ZONE_HELP)] = None,
) -> Answer:
    """Add a site."""
    return acknowledged(trial_of(context, trial).add_site(site, zone), f"The site {site} is added.")


@sites.command()
def zone(
    context: Context, trial: TrialId, site: Site, zone: Annotated[str, Argument(metavar="ZONE", help=ZONE_HELP)]
) -> Answer:
    """Set the time zone in which the console shows a site's times."""
    return acknowledged(trial_of(context, trial).set_site_zone(site, zone), f"The site {site} is in {zone}.")


@sites.command()
def arms(context: Context, trial: TrialId, site: Site) -> Answer:
    """List the arms of a site's participants, once the trial is closed. Unblinded."""
    found = trial_of(context, trial).site_arms(site)
    rows = ([each.participant, each.arm, each.number, each.kit, each.randomized_at] for each in found)
    return Answer(found, Page().table(["Participant", "Arm", "Number", "Kit", "Randomized"], rows, left=5))


@sites.command()
def suspend(context: Context, trial: TrialId, site: Site, reason: Reason) -> Answer:
    """Stop a site from randomizing. It can still enter outcomes."""
    return acknowledged(trial_of(context, trial).suspend_site(site, reason), f"The site {site} is suspended.")


@sites.command()
def reinstate(context: Context, trial: TrialId, site: Site, reason: Reason) -> Answer:
    """Let a suspended site randomize again."""
    return acknowledged(trial_of(context, trial).reinstate_site(site, reason), f"The site {site} is reinstated.")
