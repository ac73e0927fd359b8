"""The engine, which runs a batch of trials through the same stages as a live trial.

It has no randomness or decision rules of its own. `Trials` takes one step at a time. `run_to_end` takes the steps in
the order that a live trial's calendar would.
"""

from equipoise.simulation.trials.calendar import run_to_end
from equipoise.simulation.trials.roster import NOBODY, count_true, stretches
from equipoise.simulation.trials.steps import SourceOfLook, Trials

__all__ = ["NOBODY", "SourceOfLook", "Trials", "count_true", "run_to_end", "stretches"]
