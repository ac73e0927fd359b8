"""Everything that can happen in a trial, exactly as it is stored. docs/log-format.md is the specification.

Lists that run over the arms follow the design's order. Probabilities and weights are parts per 10^9.
"""

# ruff: noqa: F403, F405

import msgspec

from equipoise.ledger.envelope import Envelope
from equipoise.trial.events.conduct import *
from equipoise.trial.events.integrity import *
from equipoise.trial.events.kits import *
from equipoise.trial.events.looks import *
from equipoise.trial.events.participants import *

TrialFact = ConductEvent | ParticipantEvent | LookEvent | KitEvent | IntegrityEvent
Event = Envelope[TrialFact]

decode = msgspec.json.Decoder(Event).decode
