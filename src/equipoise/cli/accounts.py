"""The accounts and tokens of the daemon's users. The command line itself needs neither."""

import secrets
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Context, Option, Typer

from equipoise.cli.invocation import home_of
from equipoise.cli.printing import GOOD, NOTE, Answer, Page, cell
from equipoise.errors import Refused

if TYPE_CHECKING:
    from equipoise.service.accounts import Account, Accounts, Change
    from equipoise.service.permissions import Caller, Grant

ROLE_HELP = "site, pharmacist, coordinator, statistician, committee, auditor, safety or admin."
Name = Annotated[str, Argument(metavar="NAME", help="The account's name.")]
AnyName = Annotated[str | None, Argument(metavar="NAME", help="Only this account's.")]
Role = Annotated[str, Option("--role", metavar="ROLE", help=ROLE_HELP)]
InTrial = Annotated[str | None, Option("--trial", metavar="TRIAL", help="For every role but admin.")]
AtSites = Annotated[list[str] | None, Option("--site", metavar="SITE", help="For site staff and pharmacists.")]
Until = Annotated[
    datetime | None, Option(formats=["%Y-%m-%d"], metavar="DATE", help="The role's last day, in UTC, as YYYY-MM-DD.")
]
FullName = Annotated[str | None, Option(metavar="TEXT", help="The name on their signatures. Signing needs one.")]
ContactAt = Annotated[str | None, Option(metavar="TEXT", help="A phone number or address that the trial's staff see.")]
FromStdin = Annotated[bool, Option("--password-stdin", help="Read the password from standard input.")]

users = Typer(help="Manage the accounts of the API and the console.")
tokens = Typer(help="Create, list and revoke tokens for the API.")


@users.command()
def add(
    context: Context,
    name: Name,
    role: Role,
    trial: InTrial = None,
    sites: AtSites = None,
    until: Until = None,
    full_name: FullName = None,
    contact: ContactAt = None,
    password_stdin: FromStdin = False,
    no_password: Annotated[bool, Option("--no-password", help="For a program: it can hold tokens only.")] = False,
) -> Answer:
    """Add an account.

    Its password is asked for on a terminal. Elsewhere one is made up and shown once, unless it comes by
    --password-stdin.
    """
    if no_password and password_stdin:
        raise Refused("Give --password-stdin or --no-password, not both.")
    granted = _grant(role, trial, sites, until)
    password, made_up = (None, False) if no_password else _new_password(from_stdin=password_stdin)
    accounts, owner = _accounts(context, create=True)
    added = accounts.add_user(owner, name, [granted], full_name=full_name, contact=contact, password=password)
    return _account_answer(context, added, "is added", password if made_up else None)


@users.command("list")
def list_users(context: Context) -> Answer:
    """List every account, with its roles."""
    accounts, owner = _accounts(context)
    found = accounts.users(owner)
    rows = ([each.name, each.full_name, _state(each), _roles(each)] for each in found)
    page = Page().table(["Account", "Full name", "State", "Roles"], rows, left=4)
    for name, trial in accounts.mixed_roles():
        page.paragraph(f"{name} has both a blinded and an unblinded role in {trial}. Revoke one.", NOTE)
    if doubt := accounts.doubt():
        page.paragraph(doubt, NOTE)
    return Answer(found, page)


@users.command()
def show(context: Context, name: Name) -> Answer:
    """Show one account."""
    accounts, owner = _accounts(context)
    found = accounts.user(owner, name)
    return _account_answer(context, found, f"was added on {cell(found.added_at)}")


@users.command()
def edit(context: Context, name: Name, full_name: FullName = None, contact: ContactAt = None) -> Answer:
    """Set an account's full name, or how to reach its owner."""
    if not full_name and contact is None:
        raise Refused("Give --full-name or --contact.")
    accounts, owner = _accounts(context)
    changed = accounts.set_details(owner, name, full_name=full_name, contact=contact)
    return _account_answer(context, changed, "has these details")


@users.command()
def grant(
    context: Context,
    name: Name,
    role: Role,
    trial: InTrial = None,
    sites: AtSites = None,
    until: Until = None,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="Needed for a blinded role, if they have read unblinded data.")
    ] = None,
) -> Answer:
    """Give an account a role or more sites, or change a role's end date."""
    accounts, owner = _accounts(context)
    changed = accounts.grant(owner, name, _grant(role, trial, sites, until), reason=reason)
    return _account_answer(context, changed, "has the role")


@users.command()
def revoke(context: Context, name: Name, role: Role, trial: InTrial = None, sites: AtSites = None) -> Answer:
    """Take a role away: at the given sites, or else everywhere."""
    accounts, owner = _accounts(context)
    return _account_answer(context, accounts.revoke(owner, name, _grant(role, trial, sites)), "has lost the role")


@users.command()
def disable(context: Context, name: Name) -> Answer:
    """Stop an account from signing in, end its sessions and revoke its tokens."""
    accounts, owner = _accounts(context)
    return _account_answer(context, accounts.disable(owner, name), "is disabled")


@users.command()
def enable(context: Context, name: Name) -> Answer:
    """Let a disabled or locked-out account sign in again."""
    accounts, owner = _accounts(context)
    return _account_answer(context, accounts.enable(owner, name), "is enabled")


@users.command()
def password(
    context: Context,
    name: Name,
    password_stdin: FromStdin = False,
    keep_tokens: Annotated[bool, Option("--keep-tokens", help="Leave the account's tokens valid.")] = False,
) -> Answer:
    """Set an account's password, and revoke its tokens.

    The password is given or made up as in `user add`.
    """
    accounts, owner = _accounts(context)
    accounts.user(owner, name)
    chosen, made_up = _new_password(from_stdin=password_stdin)
    changed = accounts.set_password(owner, name, chosen, keep_tokens=keep_tokens)
    return _account_answer(context, changed, "has a new password", chosen if made_up else None)


@users.command("reset-second-factor")
def reset_second_factor(context: Context, name: Name) -> Answer:
    """Remove an account's second factor, so that its owner enrols again at their next sign-in."""
    accounts, owner = _accounts(context)
    return _account_answer(context, accounts.reset_second_factor(owner, name), "has no second factor now")


@users.command()
def confirm(context: Context, reason: Annotated[str, Option(metavar="TEXT", help="What you checked.")]) -> Answer:
    """Sign that the accounts are right after damage or a restore. Repeat any lost revocation first."""
    accounts, owner = _accounts(context)
    accounts.confirm(owner, reason)
    return Answer(accounts.users(owner), Page().line("The accounts are confirmed, and their roles work again.", GOOD))


@users.command("sign-ins")
def sign_ins(
    context: Context, name: AnyName = None, limit: Annotated[int, Option(min=1, metavar="N", help="How many.")] = 200
) -> Answer:
    """List sign-ins and failed attempts, newest first."""
    accounts, owner = _accounts(context)
    return _changes_answer(accounts.sign_ins(owner, name, limit))


@users.command()
def history(
    context: Context,
    name: AnyName = None,
    trial: Annotated[str | None, Option("--trial", metavar="TRIAL", help="Only this trial's accounts.")] = None,
) -> Answer:
    """List every change to the accounts, oldest first."""
    if name and trial:
        raise Refused("Give NAME or --trial, not both.")
    accounts, owner = _accounts(context)
    return _changes_answer(accounts.trial_history(owner, trial) if trial else accounts.history(owner, name))


@tokens.command()
def create(
    context: Context,
    name: Name,
    days: Annotated[float, Option(metavar="N", help="How long it lasts.")] = 90,
    label: Annotated[str | None, Option(metavar="TEXT", help="What it is for.")] = None,
) -> Answer:
    """Make a token for an account. It is shown only once."""
    accounts, owner = _accounts(context)
    made = accounts.create_token(owner, name, days=days, label=label)
    page = Page().line(f"A token for {made.account}. It is shown only once.", GOOD)
    return Answer(made, page.fields({"Token": made.token, "Id": made.id, "Expires": made.expires_at}))


@tokens.command("list")
def list_tokens(context: Context, name: AnyName = None) -> Answer:
    """List the tokens, including expired and revoked ones. No secret is shown."""
    accounts, owner = _accounts(context)
    found = accounts.tokens(owner, name)
    rows = ([each.id, each.account, each.label, each.issued_at, each.expires_at, each.revoked] for each in found)
    return Answer(found, Page().table(["Id", "Account", "Label", "Issued", "Expires", "Revoked"], rows, left=6))


@tokens.command("revoke")
def revoke_token(context: Context, token: Annotated[str, Argument(metavar="ID", help="From `token list`.")]) -> Answer:
    """Revoke a token for good."""
    accounts, owner = _accounts(context)
    revoked = accounts.revoke_token(owner, token)
    return Answer(revoked, Page().line(f"The token {revoked.id} of {revoked.account} is revoked.", GOOD))


def _accounts(context: Context, *, create: bool = False) -> "tuple[Accounts, Caller]":
    from equipoise.service.accounts import Accounts

    home = home_of(context, create=create)
    return Accounts(home), home.owner


def _grant(role: str, trial: str | None, sites: list[str] | None, until: datetime | None = None) -> "Grant":
    from equipoise.service.permissions import Grant

    unchecked: Any = role.strip().lower()  # the service refuses an unknown role
    return Grant(unchecked, trial, tuple(sites or ()), until.date() if until else None)


def _new_password(*, from_stdin: bool) -> tuple[str, bool]:
    """Return the password, and whether it was made up here."""
    if from_stdin:
        try:
            return sys.stdin.buffer.readline(10_000).decode("utf-8-sig").rstrip("\r\n"), False
        except UnicodeDecodeError:
            raise Refused("The password on standard input is not UTF-8 text.") from None
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True), False
    return secrets.token_urlsafe(15), True


def _roles(account: "Account") -> str:
    return "; ".join(
        grant.role
        + (f" in {grant.trial}" if grant.trial else "")
        + (f" at {', '.join(grant.sites)}" if grant.sites else "")
        + (f" until {grant.until}" if grant.until else "")
        for grant in account.grants
    )


def _state(account: "Account") -> str:
    return f"locked out until {cell(account.locked_until)}" if account.state == "locked out" else account.state


def _changes_answer(changes: "list[Change]") -> Answer:
    from msgspec import to_builtins

    rows = []
    for change in changes:
        data = to_builtins(change.data)
        details = {key: list(value) if isinstance(value, tuple) else value for key, value in data.items()}
        if change.signature:
            details["signed"] = f"{change.signature.name}: {change.signature.meaning}"
        rows.append([change.at, change.by, details.pop("account"), details.pop("type"), details])
    return Answer(changes, Page().table(["When", "By", "Account", "What", "Details"], rows, left=5))


def _account_answer(context: Context, account: "Account", news: str, made_up: str | None = None) -> Answer:
    from msgspec.structs import asdict

    page = Page().line(f"{account.name} {news}.", GOOD)
    page.fields(
        {
            "Full name": account.full_name,
            "Contact": account.contact,
            "Roles": _roles(account) or "none",
            "State": _state(account),
            "Second factor": "enrolled" if account.has_second_factor else None,
        }
    )
    if account.has_password and not account.full_name:
        page.paragraph("Without a full name it can sign only an emergency unblinding. See `equipoise user edit`.", NOTE)
    home = home_of(context)
    for granted in account.grants:
        if granted.trial and granted.trial not in home.trial_ids():
            page.paragraph(f"No trial {granted.trial} has started yet.", NOTE)
    if made_up is None:
        return Answer(account, page)
    return Answer(asdict(account) | {"password": made_up}, page.line(f"  Password, shown only once: {made_up}"))
