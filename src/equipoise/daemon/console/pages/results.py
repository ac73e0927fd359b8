"""What the statistician and the monitoring committee read: results, looks, the closed report and the final analysis."""

import base64
import re
from functools import lru_cache
from typing import Any

import msgspec
from starlette.responses import Response

from equipoise.analysis import Analysis
from equipoise.audit.timeline import Timeline
from equipoise.daemon import downloads
from equipoise.daemon.console.web.fields import reason
from equipoise.daemon.console.web.forms import Form, done
from equipoise.daemon.console.web.paging import ROWS
from equipoise.daemon.console.web.routing import Answer, PageRequest, Pages, View
from equipoise.design import describe
from equipoise.errors import Refused
from equipoise.reports import analysis_tables
from equipoise.reports.regression import regression_plots
from equipoise.reports.weights import weights_plot
from equipoise.service.permissions import Action

pages = Pages()

NAMESPACES = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'


@pages.view("/results", Action.READ_UNBLINDED, pool="slow")
def results(request: PageRequest) -> Answer:
    as_of = request.number("as_of")
    return View(
        "results/results.html", "Results" if as_of is None else f"Results as of event {as_of:,}", _results(request)
    )


@pages.view("/closed-report", Action.READ_UNBLINDED, under="results", pool="slow")
def closed_report(request: PageRequest) -> Answer:
    """For the closed session of a committee's meeting: the results, and the design of the same moment."""
    context = _results(request)
    sections = describe(request.trial.design(context["status"].seq))
    return View("results/closed_report.html", "Closed report", context | {"sections": sections})


@pages.view("/weights.svg", Action.READ_UNBLINDED, pool="slow")
def weights(request: PageRequest) -> Answer:
    """An image with its own address, so that the results do not wait for it."""
    timeline = request.trial.weights_over_time(request.number("as_of"))
    return Response(_weights_image(msgspec.json.encode(timeline)), media_type="image/svg+xml")


@pages.view("/looks", Action.READ_UNBLINDED, pool="slow")
def looks(request: PageRequest) -> Answer:
    found = request.trial.events("LookTaken", before=request.number("before"), limit=ROWS)
    context = {"found": found, "external": request.trial.design().allocation.posterior}
    return View("results/looks.html", "Looks", context)


@pages.form("/looks/take", Action.STEER, under="looks", pool="slow")
def take_look(request: PageRequest) -> Answer:
    return Form(
        "Take an unscheduled look",
        [reason()],
        "Take the look",
        lambda values: done(request, request.trial.look(values["reason"]), "saved", "looks"),
        "It runs the stopping rules, and later draws use it. To see the results without that, open Results.",
        cancel=request.url("looks"),
    )


@pages.view("/analysis", Action.READ_UNBLINDED, pool="slow")
def analysis(request: PageRequest) -> Answer:
    """It re-runs the trial many times, so it starts only when it is asked for."""
    found = _analysis(request) if request.query("run") else None
    context = {"analysis": found, "targets": list(request.trial.design().targets), "text": analysis_tables}
    return View("results/analysis.html", "Final analysis", context)


@pages.view("/analysis/report", Action.READ_UNBLINDED, under="analysis", pool="slow")
def download_analysis(request: PageRequest) -> Answer:
    return downloads.analysis_report(request.trial, _analysis(request))


def _analysis(request: PageRequest) -> Analysis:
    """The page passes its seed on to the report, so that the two give the same p-values."""
    seed = request.query("seed")
    if not re.fullmatch("[0-9]{0,20}", seed):
        raise Refused("The seed must be a whole number.")
    return request.trial.analyze(request.query("target") or None, seed=int(seed) if seed else None, workers=1)


def _results(request: PageRequest) -> dict[str, Any]:
    as_of = request.number("as_of")
    status, histories = request.trial.status_with_history(as_of)
    plots = regression_plots(status.model) if status.model else []
    return {
        "status": status,
        "as_of": as_of,
        "histories": histories,
        "plots": [(caption, _data_url(plot)) for caption, plot in plots],
    }


@lru_cache(maxsize=16)
def _weights_image(timeline: bytes) -> str:
    return _standalone(weights_plot(msgspec.json.decode(timeline, type=Timeline)))


def _data_url(plot: str) -> str:
    """A plot has styles of its own, which the content security policy allows only inside an image."""
    return "data:image/svg+xml;base64," + base64.b64encode(_standalone(plot).encode()).decode()


def _standalone(plot: str) -> str:
    return str(plot).replace("<svg ", f"<svg {NAMESPACES} ", 1)
