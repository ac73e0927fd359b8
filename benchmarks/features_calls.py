"""How each timed feature is called through Python, the command line and HTTP."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tests.daemon.serving import PASSWORD

REASON = "A benchmark"
WHY = ["--reason", REASON]
SIGNED = {"reason": REASON, "password": PASSWORD}


class Request(NamedTuple):
    """`path` is under the trial's address, and `options` are httpx's."""

    method: str
    trial: str
    path: str
    options: dict
    role: str = "statistician"
    site: str | None = None


class Calls(NamedTuple):
    """One use of a feature, in each interface. `request` is None if the API does not offer it."""

    python: Callable[[], object]
    command: list
    request: Request | None


def get(trial, path, role="statistician", site=None, **query):
    return Request("GET", trial.id, path, {"params": query}, role, site)


def post(trial, path, body=None, role="statistician", site=None):
    return Request("POST", trial.id, path, {"json": body}, role, site)


def same_each_turn(python, command, request):
    return lambda turn: Calls(python, command, request)


def importing(trial, kind, file, *, dry_run=False):
    options = {"dry_run": dry_run} | ({"reason": REASON} if kind == "outcomes" else {})
    flags = (["--dry-run"] if dry_run else []) + (WHY if kind == "outcomes" else [])
    return Calls(
        partial(getattr(trial, f"import_{kind}"), file, **options),
        ["import", kind, trial.id, file, *flags],
        Request("POST", trial.id, f"imports/{kind}", {"params": options, "content": file.read_bytes()}),
    )


def randomize(trial, site, strata=None, covariates=None):
    strata, covariates = strata or {}, covariates or {}
    options = [f"--stratum={factor}={level}" for factor, level in strata.items()]
    options += [f"--covariate={name}={value}" for name, value in covariates.items()]

    def calls(turn):
        body = {"participant": f"N-{turn}", "site": site, "strata": strata, "covariates": covariates}
        return Calls(
            partial(trial.randomize, **body),
            ["randomize", trial.id, body["participant"], "--site", site, *options],
            post(trial, "randomizations", body, "site", site),
        )

    return calls


def after_a_correction(trial, outcome, calls):
    """Each turn first changes one binary outcome, untimed, so that no interface can answer from a cached fit."""

    def corrected(turn):
        participant = f"P-{turn % 100 + 1:07d}"
        recorded = trial.participant(participant).outcomes[outcome].value
        trial.record_outcomes(participant, {outcome: 1 - recorded}, REASON)
        return calls

    return corrected


def status(trial, outcome):
    return after_a_correction(trial, outcome, Calls(trial.status, ["status", trial.id], get(trial, "status")))


def look(trial, outcome):
    request = post(trial, "looks", {"reason": REASON})
    calls = Calls(partial(trial.look, REASON), ["trial", "look", trial.id, *WHY], request)
    return after_a_correction(trial, outcome, calls)


def preview_close(trial, outcome):
    calls = Calls(trial.preview_close, ["trial", "close", trial.id, "--dry-run"], post(trial, "previews/close"))
    return after_a_correction(trial, outcome, calls)


def replay(trial, participant):
    request = get(trial, f"decisions/{participant}")
    return same_each_turn(partial(trial.replay, participant), ["replay", trial.id, participant], request)


def audit(trial):
    return same_each_turn(trial.audit, ["audit", trial.id], get(trial, "audit"))


def export(trial, kind, path):
    python = partial(getattr(trial, f"export_{kind}"), path)
    return same_each_turn(python, ["export", trial.id, f"--{kind}", path], get(trial, f"exports/{kind}"))
