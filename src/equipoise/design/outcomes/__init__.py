"""The outcome types. A new one is a module here, and a member of `Outcome`."""

from typing import Annotated

from pydantic import Field

from equipoise.design.outcomes.base import YES_NO, label_of
from equipoise.design.outcomes.binary import Binary
from equipoise.design.outcomes.continuous import Continuous
from equipoise.design.outcomes.ordinal import Ordinal
from equipoise.design.outcomes.time_to_event import TimeToEvent

Outcome = Annotated[Binary | Continuous | Ordinal | TimeToEvent, Field(discriminator="type")]

__all__ = ["YES_NO", "Binary", "Continuous", "Ordinal", "Outcome", "TimeToEvent", "label_of"]
