"""The pharmacist's look-up, and kits."""

from typing import Annotated, Literal

from typer import Argument, Context, Option, Typer

from equipoise.cli.invocation import ParticipantId, Reason, TrialId, trial_of
from equipoise.cli.printing import GOOD, Answer, Page, counted
from equipoise.cli.receipts import acknowledged
from equipoise.errors import Refused

kits = Typer(help="See the stock of kits, and count, retire or replace them.")


def look_up(
    context: Context,
    trial: TrialId,
    number: Annotated[
        str, Argument(metavar="NUMBER", help="A randomization number, a participant's id or a kit code.")
    ],
) -> Answer:
    """Show a participant's arm, for the pharmacist. Unblinded."""
    found = trial_of(context, trial).look_up(number)
    page = Page().line(f"{found.participant}: arm {found.arm}", GOOD)
    facts = {
        "Warning": found.warning,
        "Site": found.site,
        "Randomized": found.randomized_at,
        "Number": found.number,
        "Kit": found.kit,
    }
    return Answer(found, page.fields(facts | {"Flags": found.flags or None}))


@kits.command()
def stock(
    context: Context,
    trial: TrialId,
    each: Annotated[bool, Option("--kits", help="List each kit, with its lot and expiry.")] = False,
) -> Answer:
    """Show the stock of kits by site and arm. Unblinded."""
    shelves = trial_of(context, trial).kit_stock()
    if not shelves:
        return Answer(shelves, Page().line("This trial has no kits."))
    rows = (
        [
            shelf.site,
            shelf.arm,
            len(shelf.codes),
            shelf.expiring,
            len(shelf.kits) - len(shelf.codes),
            shelf.dispensed,
            shelf.retired,
            "to be counted" if shelf.uncounted else "low" if shelf.low else "",
        ]
        for shelf in shelves
    )
    page = Page().table(["Site", "Arm", "In stock", "Expiring", "Unusable", "Dispensed", "Retired", ""], rows, left=2)
    if each:
        listed = (
            [shelf.site, shelf.arm, kit.code, kit.lot, kit.expires, kit.usable]
            for shelf in shelves
            for kit in shelf.kits
        )
        page.line().table(["Site", "Arm", "Kit", "Lot", "Expires", "Usable"], listed, left=6)
    return Answer(shelves, page)


@kits.command()
def count(
    context: Context,
    trial: TrialId,
    site: Annotated[str, Option("--site", metavar="SITE", help="The site whose shelf was counted.")],
    codes: Annotated[list[str] | None, Argument(metavar="CODE...", help="Every kit on the shelf.")] = None,
    empty: Annotated[bool, Option("--empty", help="The shelf holds no kit.")] = False,
) -> Answer:
    """Record the kits on a site's shelf. Any other is taken as missing."""
    codes = codes or []
    if bool(codes) == empty:
        raise Refused("Give the code of every kit on the shelf, or --empty if it holds none.", field="codes")
    stored = trial_of(context, trial).count_kits(site, codes)
    return acknowledged(stored, f"The shelf at {site} holds {counted(len(codes), 'kit')}.")


@kits.command()
def retire(
    context: Context,
    trial: TrialId,
    codes: Annotated[list[str], Argument(metavar="CODE...", help="The kits' codes.")],
    condition: Annotated[Literal["damaged", "expired"], Option(help="What is wrong with them.")],
) -> Answer:
    """Take damaged or expired kits out of stock."""
    stored = trial_of(context, trial).retire_kits(codes, condition)
    return acknowledged(stored, f"Retired as {condition}: {', '.join(codes)}.")


@kits.command()
def replace(
    context: Context,
    trial: TrialId,
    participant: ParticipantId,
    reason: Reason,
    kit: Annotated[str | None, Option(metavar="CODE", help="Record this kit, which was given already.")] = None,
    despite_withdrawal: Annotated[bool, Option("--despite-withdrawal", help="Even if they have withdrawn.")] = False,
) -> Answer:
    """Give a participant another kit of the same arm."""
    found = trial_of(context, trial).replace_kit(participant, reason, kit=kit, despite_withdrawal=despite_withdrawal)
    page = Page().line(f"{found.participant}: kit {found.kit}", GOOD)
    return Answer(found, page.fields({"Warning": found.warning, "Receipt": found.receipt}))
