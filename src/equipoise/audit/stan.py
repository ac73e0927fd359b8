"""A trial's regression model and its data, for a statistician to fit again in Stan."""

from datetime import datetime

from equipoise.audit.export import Exported, sound_state
from equipoise.audit.log import Log
from equipoise.errors import Conflict
from equipoise.trial.commands.look_data import standing_evidence
from equipoise.trial.state.projection import Projection
from equipoise.trial.text import one_of
from equipoise.trial.views.status import current_evidence


def stan_export(log: Log, now: datetime | None, target: str | None) -> tuple[dict[str, str], Exported]:
    """The text of each file, by its name. Without `now`, the data are those of the log's last event."""
    from equipoise.models.regression.posterior import RegressionPosterior
    from equipoise.models.regression.stan import stan_files

    projection = Projection(log.trial, log.uploads)
    projection.follow(log.records())
    state, notes = sound_state(projection)
    design, look = state.design, state.looks.look
    chosen = design.targets[one_of("outcome", target, design.targets, "target")] if target else design.target
    if now is None and look and look.seq == state.seq:
        evidence = standing_evidence(state, look)
    else:
        evidence = current_evidence(state, now or state.timeline.at(state.seq))
    posterior = evidence.posterior(chosen)
    if not isinstance(posterior, RegressionPosterior):
        message = f"{chosen.name} has no regression model, so there is no Stan program to write."
        raise Conflict(message, code="no_regression", field="target")
    head = projection.head
    return stan_files(posterior), Exported(trial=log.trial, events=head.seq, head=head.hash, notes=notes)
