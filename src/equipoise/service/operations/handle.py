"""Goes once importing.py holds plain functions."""

from equipoise.service.operations.context import TrialContext


class Handle:
    def __init__(self, context: TrialContext) -> None:
        self._context = context
        self.id, self.caller, self._log, self._log_read = context.id, context.caller, context.log, context.log_read
        self._require, self._write, self._at_own_sites = context.require, context.write, context.at_own_sites
