"""Make one SQL statement, or one commit, fail as the driver would."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

SECRET = "arm=placebo"


@contextmanager
def failing(ledger, number=None, *, reply_lost=False):
    """Fail statement `number`, counting from 0, before it runs or (`reply_lost`) after it has run.

    Yields a record whose `statements` lists the SQL seen, and whose `struck` says if the fault came.
    The driver's error quotes SECRET, as a real one may quote a row.
    """
    seen = SimpleNamespace(statements=[], struck=False)

    def faulty(run):
        def run_or_fail(target, *arguments):
            seen.statements.append(arguments[0] if arguments else "COMMIT")
            if len(seen.statements) - 1 != number:
                return run(target, *arguments)
            if reply_lost:
                run(target, *arguments)
            seen.struck = True
            raise ledger.database.Error(f"made to fail near {SECRET}")

        return run_or_fail

    with ledger.emergency():
        reserved = ledger.database.engine
    with ExitStack() as patches:
        for dialect in (ledger.engine.dialect, reserved.dialect):
            for name in ("do_execute", "do_executemany", "do_commit"):
                patches.enter_context(patch.object(dialect, name, faulty(getattr(dialect, name))))
        yield seen
