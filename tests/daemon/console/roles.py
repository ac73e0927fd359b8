"""Which roles may open each page. A new page fails the tests until it is listed here."""

from equipoise.service.permissions import ROLES
from tests.daemon.console.visitors import TRIAL

EVERYONE = " ".join(ROLES)
READERS = "statistician committee auditor"
OVERSEERS = f"coordinator {READERS}"
OPEN_TO = {
    EVERYONE: "/sign-in /second-factor /keep-alive /sign-out / /trials /account /account/details /account/password "
    "/account/token /account/revoke-token",
    f"site pharmacist safety {OVERSEERS}": TRIAL,
    "site": "randomize randomize/review assignment unblind",
    f"site safety {OVERSEERS}": "participants participant due",
    "site coordinator": "participant/outcomes participant/missing participant/retract participant/withdraw "
    "participant/in-error participant/duplicate participant/strata participant/covariates participant/lift",
    "site pharmacist": "replace-kit",
    "pharmacist statistician": "look-up kits kits/codes kits/retire kits/count kits/given upload/kits manual",
    OVERSEERS: "progress open-report redcap sites checks",
    f"pharmacist {OVERSEERS}": "alerts",
    "site pharmacist statistician": "arms",
    "safety": "safety-unblind",
    "coordinator statistician": "sites/add sites/zone sites/suspend sites/reinstate pause resume upload/outcomes",
    "statistician": "/start amend lift-halt restart end-recruitment close reopen correct-times looks/take upload/draws",
    READERS: "results closed-report analysis analysis/report "
    "weights.svg looks design log decision audit audit/staff audit/report",
    "committee": "verdict",
    "statistician auditor": "audit/bundle audit/table",
    "admin": "/accounts /accounts/add /accounts/show /accounts/grant /accounts/revoke /accounts/disable "
    "/accounts/enable /accounts/password /accounts/second-factor /accounts/token /alerts",
}
EXPECTED = {
    path if path.startswith("/") else f"{TRIAL}/{path}": set(roles.split())
    for roles, paths in OPEN_TO.items()
    for path in paths.split()
}
