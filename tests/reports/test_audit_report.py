import html
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from equipoise.audit.seals import Anchors
from equipoise.audit.timeline import Point, Timeline
from equipoise.reports import audit_story
from equipoise.reports.audit import bundle_report
from equipoise.reports.pages import logged_probability, percent
from equipoise.reports.palette import arm_style
from equipoise.reports.weights import weights_plot
from tests.browser import browser, page  # noqa: F401
from tests.bundles import eventful_trial, exported, packed
from tests.trials import ROOT, behind_the_guards, csv, design, import_counts, run

MARKUP = "</style><img src=x>$a^$"


def words(report, section=None):
    part = re.search(rf'<section id="{section}">.*?</section>', report, re.DOTALL)[0] if section else report
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split())


def test_the_report_tells_what_happened_and_is_the_same_from_a_bundle(home, tmp_path):
    trial = eventful_trial(home)
    kept = trial.checkpoint()
    trial.reopen("A late outcome")
    trial.record_outcomes("P5", {"response": 1})
    trial.close("Still outstanding")
    audit, report = trial.audit_report(anchors := Anchors(kept=[kept]))
    assert audit == trial.audit(anchors)
    assert f"4 of {audit.events} events are covered by no checkpoint that you kept" in words(report)
    assert "P1 response changed from 1 to 0. Mal lu" in words(report, "corrections")
    assert "P2 response was retracted; it had been 0. Wrong record" in words(report, "corrections")
    assert "P4 A duplicate of P3" in words(report, "errors")
    assert "allocation.posterior was removed" in words(report, "amendments")
    assert words(report, "signatures").count("I close the trial and lock its data") == 2
    assert (words(report, "verdicts").count("Final look at"), words(report, "verdicts").count("superseded")) == (2, 1)
    assert "bear on what 5 adaptive decisions knew" in words(report, "corrected")
    assert "For 2 of them the effect is unknown" in words(report, "corrected")
    assert re.search(r"P5, main \S+ \S+ [AB] \d+ 75.0 25.0 75.0 25.0", words(report, "decisions"))
    _, offline = bundle_report(packed(tmp_path, exported(trial)), anchors)
    for section in set(re.findall(r'<section id="(\w+)"', report)) - {"seals"}:
        assert words(offline, section) == words(report, section)


def test_an_upload_is_shown_with_what_its_author_said_of_it(home, tmp_path):
    trial = home.start_trial(design(allocation={"posterior": "external", "update_every": None}))
    (model := tmp_path / "fit.stan").write_bytes(b"abc")
    draws = csv(("A.response", "B.response"), (0.6, 0.5), (0.4, 0.5))
    trial.import_draws(draws, model_file=model, software="CmdStan 2.36", diagnostics="R-hat under 1.01")
    shown = words(trial.audit_report()[1], "uploads")
    for text in ("fit.stan", "ba7816bf8f01cfea", "Software: CmdStan 2.36", "Diagnostics: R-hat under 1.01"):
        assert text in shown


def test_a_signature_stands_beside_what_it_signs(home):
    trial = home.start_trial(design(masking="pharmacist"))
    run(trial, 1)
    trial.unblind("P1", "Anaphylaxis")
    report = trial.audit_report()[1]
    assert re.search(r"P1 Unblinded.* Anaphylaxis Signed by .*I break the blind", words(report, "unblindings"))
    assert "I approve this design" in words(report, "design")


def test_each_verdict_shows_the_probability_that_it_was_tested_on(home):
    """Once C is dropped, the rule runs again: B is then Beta(1, 2) against Beta(2, 1), which gives 1/6."""
    rules = [{"when": "best", "below": 0.1, "then": "drop"}, {"when": "best", "above": 0.8, "then": "win"}]
    trial = home.start_trial(design(arms=["A", "B", "C"], allocation={"binding": True}, stopping=rules))
    import_counts(trial, {"A": (1, 1), "B": (0, 1), "C": (0, 5)})
    trial.look("Safety review")
    assert re.search(r"Drop C: \d\.\d+% Binding.* Win A: 83.333% Binding", words(trial.audit_report()[1], "verdicts"))


@pytest.mark.parametrize(("seq", "shown"), [(1, "nothing else about the trial"), (5, "not to be relied on")])
def test_a_damaged_log_still_gets_its_report(home, seq, shown):
    trial = home.start_trial(design())
    run(trial, 3)
    damage = "UPDATE events SET body = replace(replace(body, 'P2', 'P9'), 'salt', 'x') WHERE seq = ?"
    behind_the_guards(home.path / "ledger.db", damage, (seq,))
    audit, report = trial.audit_report()
    assert not audit.ok
    assert f"The first is at event {seq}." in words(report)
    assert shown in words(report)
    assert "Audit passed" not in report


def test_a_list_that_is_cut_short_says_so(home, monkeypatch):
    monkeypatch.setattr(audit_story, "MOST_DECISIONS", 2)
    monkeypatch.setattr("equipoise.reports.audit.MOST_DECISIONS", 2)
    trial = home.start_trial(design())
    run(trial, 3)
    listed = words(trial.audit_report()[1], "decisions")
    assert "only the first 2 are listed" in listed
    assert ("P2," in listed, "P3," in listed) == (True, False)


def test_in_a_browser_users_text_stays_text_and_nothing_is_fetched(home, tmp_path, page):  # noqa: F811
    arms = [MARKUP, *(f"_arm {number} " + "w" * 50 for number in range(19))]
    trial = home.start_trial(design(title=MARKUP, arms=arms, sites=[MARKUP], masking="pharmacist"))
    trial.randomize(MARKUP, MARKUP)
    trial.unblind(MARKUP, MARKUP)
    (path := tmp_path / "report.html").write_text(trial.audit_report()[1], encoding="utf-8")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    assert (asked, page.problems, page.locator("img, script").count()) == ([path.as_uri()], [], 0)
    assert page.inner_text("main > :first-child").startswith("Audit passed")
    assert page.inner_text("h1") == MARKUP
    assert page.inner_text("#unblindings").count(MARKUP) >= 2
    assert set(arms) <= set(page.locator("svg text").all_text_contents())
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_plots_made_at_once_are_the_same_and_need_no_inline_style():
    timeline = Timeline(["A", "安慰剂"], 2, [Point(n, n, None, n > 1, {"A": 0.25, "安慰剂": 0.75}) for n in (1, 2)])
    with ThreadPoolExecutor(3) as threads:
        (plot,) = set(threads.map(weights_plot, [timeline] * 3))
    assert "style" not in plot
    assert ElementTree.fromstring(str(plot).replace("xlink:", "")).get("role") == "img"


def test_twenty_arms_differ_in_lines_and_in_fills():
    styles = [arm_style(index) for index in range(20)]
    assert len({(s.color, s.linestyle) for s in styles}) == len({(s.color, s.hatch) for s in styles}) == 20


def test_a_percentage_never_rounds_to_certainty():
    assert [percent(p) for p in (0, 1e-9, 0.1234, 0.99999, 1)] == ["0.0%", "<0.1%", "12.3%", ">99.9%", "100.0%"]


def test_a_stretch_in_log_format_1_is_pointed_out(home):
    _, old = bundle_report(ROOT / "tests" / "golden" / "format-1" / "fixed.bundle.zip", Anchors())
    assert "The whole log is in log format 1, which has fewer rules" in words(old)
    assert "log format 1" not in home.start_trial(design()).audit_report()[1]


def test_a_logged_probability_is_never_shown_as_a_certainty():
    assert [logged_probability(each, 2) for each in (0, 0.25, 1)] == ["<0.01%", "25.00%", ">99.99%"]
