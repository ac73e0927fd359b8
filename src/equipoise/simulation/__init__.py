"""Operating characteristics. They come from the same stages that allocate a live trial, run on a batch of trials."""

from equipoise.simulation.calibration import Calibration, Confirmation, at_equal_error, calibrate
from equipoise.simulation.results import ArmResult, Result, RuleResult, Simulation, accuracy_in_words
from equipoise.simulation.scenarios import load_scenarios
from equipoise.simulation.simulating import simulate
from equipoise.simulation.variants import equal_randomization
from equipoise.simulation.workers import cluster_executor
from equipoise.simulation.world import Scenario

__all__ = [
    "ArmResult",
    "Calibration",
    "Confirmation",
    "Result",
    "RuleResult",
    "Scenario",
    "Simulation",
    "accuracy_in_words",
    "at_equal_error",
    "calibrate",
    "cluster_executor",
    "equal_randomization",
    "load_scenarios",
    "simulate",
]
