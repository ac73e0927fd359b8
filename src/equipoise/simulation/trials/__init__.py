"""The engine: a batch of trials, run through the stages that run a live trial.

It has no randomness of its own, and decides nothing. `Trials` takes one step at a time, when it is told to.
`run_trials` takes the steps in the order that the calendar of a live trial would.
"""

from equipoise.simulation.trials.calendar import run_to_end, run_trials
from equipoise.simulation.trials.roster import NOBODY, count_true, stretches
from equipoise.simulation.trials.steps import Asking, Trials

__all__ = ["NOBODY", "Asking", "Trials", "count_true", "run_to_end", "run_trials", "stretches"]
