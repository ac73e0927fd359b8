"""The criterion that the design's final rule will declare an arm the winner. Its probability is a predictive one."""

from typing import TYPE_CHECKING

from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.design.criteria.base import Criterion, Forecast, Question, margin_of
from equipoise.design.problems import Problems

if TYPE_CHECKING:
    from equipoise.design.model import Design, StoppingRule
    from equipoise.models.seam import Posterior


class PredictedWin(Criterion):
    keys = ("horizon",)
    accuracy = 0.005

    def probability(self, posterior: "Posterior", question: Question) -> Floats:
        final = final_wins(question.design, question.rule)[0]
        scope = question.scope._replace(concurrent=final.controls != "all")

        def tested(at_the_end: "Posterior", rows: Integers) -> Floats:
            asked = question._replace(rule=final, among=take(question.among, rows), scope=scope)
            return final.criterion.probability(at_the_end, asked)

        forecast = Forecast(
            probability=tested,
            bound=final.bound(),
            when=final.when,
            among=question.among,
            control=question.control,
            margin=margin_of(final),
            value=final.value,
            recruit=question.rule.horizon == "max",
        )
        return posterior.predicted_win(forecast, scope)

    def event_in_words(self, design: "Design", rule: "StoppingRule", subject: str) -> str:
        if rule.horizon == "max":
            return f"{subject} would win at the final look, were recruitment to run to its end,"
        return f"{subject} would win at the final look, were recruitment to stop now and the pending outcomes come in,"

    def holds(self, design: "Design", rule: "StoppingRule", benefit: Floats) -> Mask:
        final = final_wins(design, rule)[0]
        return final.criterion.holds(design, final, benefit)

    def compares(self, design: "Design", rule: "StoppingRule") -> str:
        return next((final.criterion.compares(design, final) for final in final_wins(design, rule)), "nothing")

    def problems(self, key: str, design: "Design", rule: "StoppingRule") -> Problems:
        if rule.target not in (None, *design.outcomes, "utility"):
            return
        if len(final_wins(design, rule)) != 1:
            yield f"{key}.when: needs exactly one other rule on the same target that declares a win at the final look"
        if design.uses_uploaded_draws(rule):
            yield f"{key}.when: cannot be predicted from uploaded draws, which say nothing of outcomes to come"
        if "interim" not in rule.at:
            yield f"{key}.at: a prediction of the final look can only be tested at interim looks"


def final_wins(design: "Design", rule: "StoppingRule") -> list["StoppingRule"]:
    """The rules that can declare a win on the same target at the final look."""
    default = design.target_name
    return [
        other
        for other in design.stopping
        if other.wins and other.at_final and (other.target or default) == (rule.target or default)
    ]
