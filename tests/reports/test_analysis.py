import re

from equipoise.reports.analysis import analysis_report
from tests.analysis.studies import BLOCKS
from tests.trials import design, run


def test_the_report_accounts_for_everyone_and_keeps_text_as_text(home):
    rule = BLOCKS | {"ratio": [1, 1], "block_sizes": [2]}
    trial = home.start_trial(design(title="<script>x</script>", arms=["A", "<b>"], control="A", allocation=rule))
    run(trial, 8, lambda _, arm: {"response": int(arm != "A")})
    run(trial, 4, start=9)
    for number in (11, 12):
        trial.mark_duplicate(f"P{number}", "P1", "Same person")
    for number in (1, 2):
        trial.withdraw(f"P{number}", "Moved away")
    trial.end_recruitment("Enough")
    assert [(arm.in_follow_up, arm.missing) for arm in trial.analyze(reps=9).flow.arms.values()] == [(1, 0)] * 2
    trial.close("No more will come")
    page = analysis_report(trial.analyze(reps=9))
    assert "<script>" not in page and "Allocated to &lt;b&gt;" in page
    words = " ".join(re.sub(r"<[^>]*>|&nbsp;", " ", page).split())
    assert "Randomized (n = 12) Excluded as a second randomization of the same person (n = 2)" in words
    assert "Allocated to A (n = 5) Outcome missing (n = 1) Withdrawn (n = 1) Analysed (n = 4)" in words
    assert "Fisher&#39;s exact test 0.0143 >0.9999".replace(">", "&gt;") in words  # one way in 70
