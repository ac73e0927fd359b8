"""The criteria of stopping rules. A new one is a module here, and an entry in `CRITERIA` and in `When`."""

from typing import Literal

from equipoise.design.criteria.base import Criterion
from equipoise.design.criteria.beats import BeatsControl, BeatsValue
from equipoise.design.criteria.equivalent import Equivalent
from equipoise.design.criteria.predicted_win import PredictedWin
from equipoise.design.criteria.ranks import Best, Worst

When = Literal["best", "worst", "beats_control", "beats_value", "equivalent", "predicted_win"]

CRITERIA: dict[When, Criterion] = {
    "best": Best(),
    "worst": Worst(),
    "beats_control": BeatsControl(),
    "beats_value": BeatsValue(),
    "equivalent": Equivalent(),
    "predicted_win": PredictedWin(),
}
