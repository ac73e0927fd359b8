"""The pages, grouped by task. Each is a function that names its permission and returns a View or a Form."""

from equipoise.daemon.console.pages import (
    accounts,
    administration,
    alerts,
    designs,
    evidence,
    outcomes,
    oversight,
    participants,
    pharmacy,
    randomizing,
    redcap,
    results,
    sign_in,
    steering,
    trials,
    unblinding,
    uploads,
)

_MODULES = (
    *(sign_in, trials, accounts, administration),
    *(randomizing, participants, outcomes, unblinding, pharmacy),
    *(oversight, alerts, redcap, steering, designs, uploads, results, evidence),
)
PAGES = [page for module in _MODULES for page in module.pages.pages]
