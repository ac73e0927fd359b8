"""Cached work on looks. It depends on what was asked, and so is left out when states are stored or compared."""

import threading
from typing import TYPE_CHECKING

from equipoise.allocation.evidence import Evidence
from equipoise.design import Design
from equipoise.models.choice import models_of
from equipoise.trial import events as ev
from equipoise.trial.requests import DrawTable
from equipoise.trial.state.arms import ArmSet
from equipoise.trial.state.external import Uploads, joint_draws, read_stored
from equipoise.trial.state.snapshot import AnalysisPlan
from equipoise.versions import Algorithm

if TYPE_CHECKING:
    from equipoise.trial.commands.looks import PreparedLook


class LookCache:
    """The models, uploaded draws and fits for one design. An amendment gets a new cache."""

    def __init__(self, design: Design, uploads: Uploads) -> None:
        self.design, self.models = design, models_of(design)
        self.slow = any(model.slow for model in self.models.values())
        self.prepared: PreparedLook | None = None
        """A slow look that is being worked out, or has been, with no lock held."""
        self.evidence: tuple[int, Evidence] | None = None
        """The seq of a standing look, and its evidence."""
        self.fitting = threading.Lock()
        """Held while that evidence is being worked on with no lock on the trial."""
        self._draws: tuple[int, dict[tuple[int, ArmSet, int], ev.Draw]] = 0, {}
        self._uploads = uploads
        self._table: tuple[str, DrawTable] | None = None
        self._analysis: tuple[object, AnalysisPlan] | None = None

    def for_design(self, design: Design) -> "LookCache":
        """Returns a new cache for that design. It keeps only the uploaded draws that have been read."""
        fresh = LookCache(design, self._uploads)
        fresh._table = self._table
        return fresh

    def draws_of(self, look_seq: int) -> dict[tuple[int, ArmSet, int], ev.Draw]:
        """The draws that a standing look has given so far, by subgroup, available arms and control."""
        if self._draws[0] != look_seq:
            self._draws = look_seq, {}
        return self._draws[1]

    def analysis(self, algorithm: Algorithm, upload: ev.DrawsUploaded | None, open_arms: ArmSet) -> AnalysisPlan:
        upload = upload if self.design.allocation.posterior else None
        key = algorithm.number, upload and (upload.upload, open_arms)
        if self._analysis is None or self._analysis[0] != key:
            draws = joint_draws(self.design, self.table(upload), open_arms) if upload else None
            self._analysis = key, AnalysisPlan(self.design, algorithm, self.models, draws)
        return self._analysis[1]

    def table(self, upload: ev.DrawsUploaded) -> DrawTable:
        if self._table is None or self._table[0] != upload.upload:
            self._table = upload.upload, read_stored(self._uploads, upload.upload)
        return self._table[1]

    def hold_table(self, digest: str, table: DrawTable) -> None:
        """Cache draws that are about to be stored, so that their look can read them."""
        self._table = digest, table
