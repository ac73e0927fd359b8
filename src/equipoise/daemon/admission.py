"""Who is let in to an API route or a console page. The roles themselves are in service/permissions.py."""

from collections.abc import Mapping
from enum import Enum

from equipoise.service.accounts import require_admin_or_self
from equipoise.service.permissions import Action, Caller

NOBODY = Caller("", "api", ())


class Audience(Enum):
    """Who may use a route or a page that needs no particular role."""

    ANYONE = "anyone, without a token"
    ANY_ACCOUNT = "any account"
    SELF_OR_ADMIN = "the account itself, or admin"


Permission = Action | Audience


def require(permission: Permission, caller: Caller, path: Mapping[str, str]) -> None:
    """Refuse a caller early, from the path alone. The service checks again, and also checks the site."""
    if permission is Audience.SELF_OR_ADMIN:
        require_admin_or_self(caller, path["account"])
    elif isinstance(permission, Action):
        trials = [path["trial"]] if "trial" in path else [grant.trial for grant in caller.grants or ()]
        if not any(caller.may(permission, trial) for trial in trials):
            caller.require(permission, path.get("trial"))


def is_concealed(permission: Permission) -> bool:
    """Whether such requests stay out of the log and the metrics, which blinded people may read."""
    return isinstance(permission, Action) and permission.unblinded
