"""What to tell a person when the database fails.

A driver's own message can quote a row, a parameter or a password, so none of it is passed on.
"""

from typing import NoReturn

from equipoise.errors import Conflict, Refused, Unavailable

PATIENCE_SECONDS = 10.0

_ADVICE = {
    "busy": "The database is busy. Send the same request again; if this lasts, look for a program"
    " that holds a lock on it.",
    "absent": "The database does not exist or cannot be opened. Check where it is and who may read it,"
    " or create it with `equipoise init`.",
    "unreachable": "The database server cannot be reached, or the connection broke before it answered."
    " Check that it is running, then send the same request again: a repeat is never stored twice.",
    "login": "The database server refused the login. Check the user and password in the database URL.",
    "no_database": "The server has no database of that name. Create it, or correct the database URL.",
    "no_root_certificate": "The database URL's sslmode needs a root certificate, and none was found. Give its file"
    " as sslrootcert in the URL.",
    "certificate": "The database server's certificate is not trusted, or names another host. Check sslrootcert and"
    " the host in the database URL.",
    "no_tls": "The database server does not offer TLS, which the database URL's sslmode requires.",
    "privilege": "The database user lacks a privilege. Grant it, or connect as a user who has it.",
    "full": "The database is out of disk space or memory. Free some, then send the same request again.",
    "disk": "The database could not read or write its disk. Check the disk and its free space, then send"
    " the same request again.",
    "read_only": "The database is read-only, or was moved while in use. Make it writable, then send the"
    " same request again.",
    "corrupt": "The database is damaged. Keep a copy of it as it is, and restore the latest backup.",
    "schema": "The database lacks a table or column. Run `equipoise init` or `equipoise db upgrade`.",
    "abandoned": "A statement failed, so nothing of this request was stored. Send it again.",
    "other": "The database failed. Send the same request again; if this lasts, see the database's log.",
}


def refusal(cause: str, database_code: str | None = None) -> Refused:
    """The error for one of the causes above. `database_code` is for the database's administrator."""
    suffix = f" ({database_code})" if database_code else ""
    if cause == "constraint":
        return Conflict(f"The database refused a write that contradicts what it holds.{suffix}")
    if cause == "value":
        return Refused(f"The database cannot hold a value in the request, such as a NUL character.{suffix}")
    return Unavailable(_ADVICE[cause] + suffix, code=cause)


def raise_alone(error: Refused) -> NoReturn:
    """Raise with no link to the exception being handled, which `from None` would only hide."""
    try:
        raise error from None
    finally:
        error.__context__ = None
