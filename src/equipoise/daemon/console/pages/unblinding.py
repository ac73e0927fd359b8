"""Breaking the blind: for one participant in an emergency or for a safety report, and for a site after closing."""

from collections.abc import Callable

from equipoise.daemon.console.pages.enrolment import participant_fields, participant_of
from equipoise.daemon.console.web.fields import Values, reason
from equipoise.daemon.console.web.forms import Form
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.errors import Conflict
from equipoise.service.operations.unblinding import Unblinding
from equipoise.service.permissions import Action

pages = Pages()


@pages.form("/unblind", Action.UNBLIND, pool="emergency")
def unblind(request: PageRequest) -> Answer:
    return _unblinding(
        request,
        Action.UNBLIND,
        "Emergency unblinding",
        "Only when a participant's care depends on it. It cannot be undone. It is logged, and raises an alert.",
        "Why their care depends on knowing the treatment.",
        lambda participant, why: request.trial.unblind(participant, why),
    )


@pages.form("/safety-unblind", Action.UNBLIND_FOR_SAFETY)
def unblind_for_safety(request: PageRequest) -> Answer:
    return _unblinding(
        request,
        Action.UNBLIND_FOR_SAFETY,
        "Unblind for a safety report",
        "The site and the coordinator are not told. It is recorded with your signature, for unblinded readers.",
        "The event or the report that needs it.",
        lambda participant, why: request.trial.unblind_for_safety(participant, why),
    )


@pages.view("/arms", Action.LIST_ARMS, pool="slow")
def site_arms(request: PageRequest) -> Answer:
    """No arm is read until a site is chosen, since the read is logged and unblinds the reader."""
    site = request.query("site")
    context = {
        "sites": [name for name in request.about.sites if request.may("LIST_ARMS", name)],
        "site": site,
        "rows": request.trial.site_arms(site) if site else None,
        "unblinded": bool(site),
    }
    return View("site/arms.html", f"The arms at {site}" if site else "Each site's arms", context)


def _unblinding(
    request: PageRequest, action: Action, title: str, intro: str, hint: str, unblind: Callable[[str, str], Unblinding]
) -> Form:
    """The arm has no address of its own. Each signature shows it once, and a resent form asks for a new one."""

    def act(values: Values) -> View:
        context = {"found": unblind(participant_of(values), values["reason"]), "unblinded": True}
        return View("site/unblinded.html", "The blind is broken", context)

    if request.overview and request.overview.masking == "open":
        raise Conflict("This trial is open, so there is no blind to break.")
    if request.query("done") == "resent":
        intro = "The treatment is shown once for each signature. To see it again, sign again."
    return Form(
        title,
        [*participant_fields(request), reason(hint)],
        "Sign and show the treatment",
        act,
        intro,
        signs=action,
        destructive=True,
        current=request.form_url(request.address.partition("?")[0], id=request.sent("participant")),
    )
