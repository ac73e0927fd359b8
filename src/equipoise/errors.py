"""Every way in which Equipoise says no. A refusal names its cause, and stores nothing by halves."""

from collections.abc import Iterable

LISTED_PROBLEMS = 1000


class Refused(Exception):
    """The request cannot be carried out as it stands.

    `message` is for people, and `code` for programs: a short name for the cause, by default that of its kind.
    `field` names the argument at fault, such as `site` or `strata.severity`. `problems` lists each bad key or row.
    """

    code = "invalid"

    def __init__(
        self, message: str, problems: Iterable[str] = (), *, code: str | None = None, field: str | None = None
    ) -> None:
        self.message = message
        self.problems = tuple(problems)
        self.code = code or self.code
        self.field = field
        super().__init__(message, self.problems)

    def __str__(self) -> str:
        lines = [self.message, *(f"  {problem}" for problem in self.problems[:LISTED_PROBLEMS])]
        if len(self.problems) > LISTED_PROBLEMS:
            lines.append(f"  and {len(self.problems) - LISTED_PROBLEMS:,} more")
        return "\n".join(lines)


class NotFound(Refused):
    """No such trial, participant, account or file."""

    code = "not_found"


class Conflict(Refused):
    """The request is well formed, but contradicts what is stored or the state of the trial."""

    code = "conflict"


class CannotRandomize(Conflict):
    """Nobody can be drawn here now. The cause is unblinded data, so blinded callers are not told it."""

    code = "cannot_randomize"


class Unauthenticated(Refused):
    """The credentials are absent, wrong or expired."""

    code = "unauthenticated"


class Forbidden(Refused):
    """The caller's roles do not allow this."""

    code = "forbidden"


class TooLarge(Refused):
    """The input is past a stated limit."""

    code = "too_large"


class Unavailable(Refused):
    """The database is busy, full or out of reach. Sending the same request again is safe."""

    code = "unavailable"
