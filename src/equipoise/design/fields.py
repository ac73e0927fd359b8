"""The kinds of value that a design file is made of."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

T = TypeVar("T")

Name = Annotated[str, StringConstraints(min_length=1, max_length=64, pattern=r"^\S(.*\S)?$")]
Number = Annotated[float, Field(strict=True, ge=-1e12, le=1e12)]
Positive = Annotated[float, Field(strict=True, ge=1e-12, le=1e12)]
Probability = Annotated[float, Field(strict=True, ge=0, le=1)]
Count = Annotated[int, Field(strict=True, ge=0, le=1_000_000)]
PositiveCount = Annotated[int, Field(strict=True, ge=1, le=1_000_000)]
Value = int | float | str
"""A recorded outcome: 0 or 1, a measurement, or the name of an ordinal level."""


class Section(BaseModel):
    """A table of the design file. Unknown keys are errors, and names may look like numbers."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Like pydantic's copy, but drops the cached properties, which the update could make wrong."""
        copy = super().model_copy(update=update, deep=deep)
        for name in vars(copy).keys() - type(self).model_fields.keys():
            del vars(copy)[name]
        return copy
