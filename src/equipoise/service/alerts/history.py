"""Reading the alerts that were raised. Every one is kept, whether or not anyone was sent it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from sqlalchemy import select

from equipoise.errors import Forbidden
from equipoise.service.alerts import Alert, alerts
from equipoise.service.alerts.channels import Raised
from equipoise.service.alerts.delivery import routes_of
from equipoise.service.home import Home
from equipoise.service.permissions import Action, Caller
from equipoise.service.settings import Audience, load_settings


class KeptAlert(Struct, frozen=True):
    """A stored alert. `delivery` is "sent" once every recipient has it, and "failed" once it has been given up."""

    id: str
    raised_at: datetime
    kind: str
    audience: Audience
    message: str
    trial: str | None
    site: str | None
    delivery: Literal["sent", "waiting", "failed", "no recipient"]


def list_alerts(
    home: Home, caller: Caller, trial: str | None = None, limit: int = 50, offset: int = 0
) -> list[KeptAlert]:
    """A page of the alerts that the caller's roles allow, newest first, for one trial or for all.

    Checkpoints are left out, since they are for an archive and not for people.
    """
    trials = [trial] if trial else [None, *(grant.trial for grant in caller.grants or ())]
    if not any(caller.may(Action.READ_ALERTS, each) for each in trials):
        raise Forbidden(f"You may not {Action.READ_ALERTS}.")
    with home.ledger.connected() as connection:
        rows = connection.execute(select(alerts).order_by(alerts.c.raised_at.desc(), alerts.c.id)).all()
    every = ((Raised.from_row(row), row.delivery) for row in rows)
    shown = [(raised, state) for raised, state in every if _is_shown(raised.alert, caller, trial)]
    page = shown[offset:][:limit]
    routes = routes_of(load_settings(home.path), [raised for raised, _ in page])
    addressed = {alert_id for route in routes for alert_id in route.queue}
    for unblinded in {raised.alert.trial for raised, _ in page if raised.alert.audience != "operators"}:
        if unblinded:
            home.trial(unblinded, caller).log_read("alerts")
    return [
        KeptAlert(
            id=raised.id,
            raised_at=raised.at,
            kind=raised.alert.kind,
            audience=raised.alert.audience,
            message=raised.alert.message,
            trial=raised.alert.trial,
            site=raised.alert.site,
            delivery=state or ("waiting" if raised.id in addressed else "no recipient"),
        )
        for raised, state in page
    ]


def _is_shown(alert: Alert, caller: Caller, trial: str | None) -> bool:
    if alert.checkpoint or (trial and alert.trial != trial):
        return False
    if alert.audience == "operators":
        return caller.may(Action.ADMINISTER, None) or caller.may(Action.OVERSEE, alert.trial)
    return caller.may(
        Action.READ_UNBLINDED if alert.audience == "unblinded" else Action.DISPENSE, alert.trial, alert.site
    )
