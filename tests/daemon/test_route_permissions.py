"""Every route with every role. The table is the specification, and is not derived from the code."""

import re

from equipoise.daemon.api import ROUTES
from tests.daemon.serving import ROLES, answer, enrolment, masked

ANYONE = "nobody any"
UNBLINDED = "statistician committee auditor"
T = "/v1/trials/{trial}"
WHO_MAY = {
    "GET /healthz": ANYONE,
    "GET /readyz": ANYONE,
    "GET /metrics": ANYONE,
    "GET /openapi.json": ANYONE,
    "POST /v1/tokens": ANYONE,
    "POST /v1/password": ANYONE,
    "GET /v1/me": "any",
    "GET /v1/trials": "any",
    "POST /v1/tokens/{token}/revoke": "any",
    "GET /v1/alerts": f"admin pharmacist coordinator outsider {UNBLINDED}",
    "GET /v1/tokens": "admin",
    "GET /v1/accounts": "admin",
    "POST /v1/accounts": "admin",
    "GET /v1/account-history": "admin",
    "GET /v1/accounts/{account}": "admin outsider",
    "GET /v1/accounts/{account}/history": "admin outsider",
    "GET /v1/accounts/{account}/tokens": "admin outsider",
    "POST /v1/accounts/{account}/tokens": "admin outsider",
    "POST /v1/accounts/{account}/grant": "admin",
    "POST /v1/accounts/{account}/revoke": "admin",
    "POST /v1/accounts/{account}/disable": "admin",
    "POST /v1/accounts/{account}/enable": "admin",
    "POST /v1/accounts/{account}/password": "admin",
    "GET /v1/sign-ins": "admin",
    "GET /v1/accounts/{account}/sign-ins": "admin outsider",
    "POST /v1/accounts/{account}/details": "admin outsider",
    "POST /v1/accounts/{account}/reset-second-factor": "admin",
    "POST /v1/trials": "statistician outsider",
    f"GET {T}": f"site pharmacist coordinator safety {UNBLINDED}",
    f"GET {T}/contacts": f"site pharmacist coordinator safety {UNBLINDED}",
    f"POST {T}/randomizations": "site",
    f"POST {T}/outcomes": "site coordinator",
    f"POST {T}/outcomes/missing": "site coordinator",
    f"POST {T}/outcomes/retractions": "site coordinator",
    f"POST {T}/withdrawals": "site coordinator",
    f"POST {T}/randomized-in-error": "site coordinator",
    f"POST {T}/duplicates": "site coordinator",
    f"POST {T}/lifted-flags": "site coordinator",
    f"POST {T}/strata-corrections": "site coordinator",
    f"POST {T}/covariates": "site coordinator",
    f"POST {T}/unblindings": "site",
    f"POST {T}/safety-unblindings": "safety",
    f"GET {T}/site-arms/{{site}}": "site pharmacist statistician",
    f"GET {T}/participant-histories/{{participant}}": f"site coordinator safety {UNBLINDED}",
    f"POST {T}/kits/counts": "pharmacist statistician",
    f"GET {T}/kits/warnings": f"coordinator {UNBLINDED}",
    f"POST {T}/sites/zone": "coordinator statistician",
    f"POST {T}/time-corrections": "statistician",
    f"POST {T}/redcap/trigger": "",
    f"GET {T}/redcap": f"coordinator {UNBLINDED}",
    f"GET {T}/participants": f"site coordinator safety {UNBLINDED}",
    f"GET {T}/participants/{{participant}}": f"site coordinator safety {UNBLINDED}",
    f"GET {T}/dispensing/{{number}}": "pharmacist statistician",
    f"GET {T}/kits": "pharmacist statistician",
    f"POST {T}/kits/retirements": "pharmacist statistician",
    f"POST {T}/kits/replacements": "site pharmacist",
    f"POST {T}/manual-assignments": "pharmacist statistician",
    f"GET {T}/progress": f"coordinator {UNBLINDED}",
    f"GET {T}/nightly": f"coordinator {UNBLINDED}",
    f"GET {T}/account-history": f"coordinator {UNBLINDED}",
    f"POST {T}/sites": "coordinator statistician",
    f"POST {T}/sites/suspend": "coordinator statistician",
    f"POST {T}/sites/reinstate": "coordinator statistician",
    f"POST {T}/pause": "coordinator statistician",
    f"POST {T}/resume": "coordinator statistician",
    f"POST {T}/amendments": "statistician",
    f"POST {T}/looks": "statistician",
    f"POST {T}/verdicts": "committee",
    f"POST {T}/end-recruitment": "statistician",
    f"POST {T}/close": "statistician",
    f"POST {T}/previews/amendments": "statistician",
    f"POST {T}/previews/verdicts": "committee",
    f"POST {T}/previews/end-recruitment": "statistician",
    f"POST {T}/previews/close": "statistician",
    f"POST {T}/reopen": "statistician",
    f"POST {T}/imports/outcomes": "coordinator statistician",
    f"POST {T}/imports/history": "statistician",
    f"POST {T}/imports/draws": "statistician",
    f"POST {T}/imports/kits": "pharmacist statistician",
    f"GET {T}/design": UNBLINDED,
    f"GET {T}/rules": UNBLINDED,
    f"GET {T}/exports/stan": "statistician auditor",
    f"GET {T}/status": UNBLINDED,
    f"POST {T}/what-if": UNBLINDED,
    f"GET {T}/decisions/{{participant}}": UNBLINDED,
    f"GET {T}/corrected-decisions/{{participant}}": UNBLINDED,
    f"GET {T}/weights": UNBLINDED,
    f"GET {T}/events": UNBLINDED,
    f"GET {T}/analysis": UNBLINDED,
    f"GET {T}/analysis/report": UNBLINDED,
    f"GET {T}/audit": UNBLINDED,
    f"POST {T}/audit": UNBLINDED,
    f"GET {T}/audit/report": UNBLINDED,
    f"POST {T}/audit/report": UNBLINDED,
    f"POST {T}/checkpoints": "statistician auditor",
    f"GET {T}/exports/bundle": "statistician auditor",
    f"GET {T}/exports/csv": "statistician auditor",
}


def test_every_route_outside_the_console_is_in_the_table_and_states_its_permission(api):
    served = {f"{method} {route.path_format}" for route in ROUTES for method in route.methods}
    documented = {
        f"{method.upper()} {path}"
        for path, operations in answer(api.get(None, "/openapi.json"))["paths"].items()
        for method, operation in operations.items()
        if operation["x-permission"]
    }
    assert served == documented == set(WHO_MAY)
    assert len(ROUTES) == len(WHO_MAY)


def test_each_route_admits_exactly_the_roles_in_the_table(api):
    """The outsider is a statistician of another trial, and owns the account in the path."""
    api.start().randomize(**enrolment("P-1"))
    api.home.start_trial(masked(id="another"))
    api.add("outsider", "statistician", trial="another")
    wrong = []
    for route, may in sorted(WHO_MAY.items(), key=lambda item: "disable" in item[0]):
        method, template = route.split()
        path = template.format(
            trial="masked", participant="P-1", number="P-1", account="outsider", token="none", site="leeds"
        )
        for who in ("nobody", "outsider", *ROLES):
            response = api.request(None if who == "nobody" else who, method, path, content=b"[]" * (method == "POST"))
            if who in may.split() or (who != "nobody" and "any" in may.split()):
                expected = (
                    {200}
                    if method == "GET" and not re.search("analysis|stan|site-arms|redcap", path)
                    else {200, 404, 409, 422}
                )
            else:
                expected = {401 if who == "nobody" and "trigger" not in path else 403}
            if response.status_code not in expected or response.headers["cache-control"] != "no-store":
                wrong.append((route, who, response.status_code))
    assert wrong == []


def test_site_roles_reach_only_their_own_sites(api):
    api.start("pharmacist").randomize(**enrolment("Y-1", "york"))
    assert api.post("site", "randomizations", **enrolment("Y-2", "york")).status_code == 403
    assert api.post("site", "outcomes", participant="Y-1", values={"response": 1}).status_code == 404
    assert api.get("site", "participants/Y-1").status_code == 404
    assert api.get("pharmacist", "dispensing/R-0001").status_code == 404
    assert answer(api.get("site", "participants"))["total"] == 0
