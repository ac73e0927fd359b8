"""Who may read or change an account."""

from equipoise.errors import Forbidden
from equipoise.service.permissions import Action, Caller
from equipoise.trial.text import folded


def is_self(caller: Caller, name: str | None) -> bool:
    """Whether the named account is the caller's. The home folder's user has none, even if one has the same name."""
    return caller.grants is not None and name is not None and folded(caller.name) == folded(name)


def require_admin_or_self(caller: Caller, name: str | None) -> None:
    if not is_self(caller, name):
        caller.require(Action.ADMINISTER, None)


def require_admin_of_another(caller: Caller, name: str, step: str) -> None:
    """Refuse anyone but an administrator, and an administrator who would take this `step` on their own account."""
    caller.require(Action.ADMINISTER, None)
    if is_self(caller, name):
        raise Forbidden(f"An administrator may not {step}.", code="own_account")


def require_second_factor(caller: Caller) -> None:
    if caller.second_factor_due:
        raise Forbidden("This needs the code of your second factor.", code="second_factor_due", field="code")
