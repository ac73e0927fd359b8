"""The design file: its model, its checks, and its reading in plain words."""

from equipoise.design.amendments import changes, changes_science, check_amendment
from equipoise.design.fields import Value
from equipoise.design.loading import checked_design, design_hash, load_design, parse_design
from equipoise.design.model import Allocation, Design, StoppingRule
from equipoise.design.outcomes import Binary, Continuous, Ordinal, Outcome, TimeToEvent
from equipoise.design.risks import cautions
from equipoise.design.targets import Target
from equipoise.design.templates import KINDS, template
from equipoise.design.words import describe
from equipoise.design.words.outcomes import utility_table
from equipoise.design.words.stopping import describe_rule

__all__ = [
    "KINDS",
    "Allocation",
    "Binary",
    "Continuous",
    "Design",
    "Ordinal",
    "Outcome",
    "StoppingRule",
    "Target",
    "TimeToEvent",
    "Value",
    "cautions",
    "changes",
    "changes_science",
    "check_amendment",
    "checked_design",
    "describe",
    "describe_rule",
    "design_hash",
    "load_design",
    "parse_design",
    "template",
    "utility_table",
]
