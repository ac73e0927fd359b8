"""Answers that are known without Equipoise: from algebra, from published trials and from standards."""

import math
from collections.abc import Iterator

import numpy as np

from equipoise import stats
from equipoise.allocation import draw
from equipoise.arrays import Floats
from equipoise.design import checked_design
from equipoise.ledger import signing
from equipoise.ledger.chain import content_hash
from equipoise.validation.rehearsal import rehearse
from equipoise.validation.results import Check, near, same

METHOD = (
    "The integrators, the hash, the signature and the draw are given inputs whose answers come from algebra, "
    "a sum over a grid, a published trial, a standard, or the test vectors of the log's specification."
)

BETA_CASES = [
    ("Beta(2, 1) against Beta(1, 1), by algebra", [2, 1], [1, 1], [2 / 3, 1 / 3], 1e-9),
    ("Beta(2, 1) against Beta(1, 2), by algebra", [2, 1], [1, 2], [5 / 6, 1 / 6], 1e-9),
    ("Beta(2, 1) against two flat priors, by algebra", [2, 1, 1], [1, 1, 1], [1 / 2, 1 / 4, 1 / 4], 1e-9),
    ("two equal arms of 100,000, by symmetry", [5001, 5001], [95001, 95001], [1 / 2, 1 / 2], 1e-9),
    ("ESETT, as published (Kapur 2019)", [69, 54, 57], [78, 66, 66], [0.41, 0.24, 0.35], 0.005),
]
LOGISTIC = {
    "id": "logistic",
    "title": "A known answer",
    "arms": ["A", "B"],
    "control": "A",
    "max_participants": 30,
    "masking": "open",
    "outcomes": {
        "y": {
            "type": "binary",
            "better": "higher",
            "follow_up_days": 0,
            "model": {"intercept": {"mean": 0, "sd": 2}, "effect": {"mean": 0, "sd": 1}},
        }
    },
    "allocation": {"rule": "fixed", "ratio": [1, 1]},
}
LINK = bytes.fromhex("c7e34077351a842ee8dd039492c0b9ba50117f518e8673cb343291873376a724")
RFC_8032_SEED = bytes.fromhex("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60")
RFC_8032_SIGNATURE = (
    "e5564300c360ac729086e2cc806e828a84877f1eb8e5d974d873e06522490155"
    "5fb8821590a33bacc61e39701cf9b46bd25bf5f0595bbe24655141438e7a100b"
)


def known_answers() -> Iterator[Check]:
    for case, alpha, beta, expected, within in BETA_CASES:
        yield near(f"P(best): {case}", expected, _best(stats.Beta(_row(*alpha), _row(*beta))), within)
    normal = (1 + math.erf(1 / 5 / math.sqrt(2))) / 2
    found = _best(stats.Normal(_row(1, 0), _row(3, 4)))
    yield near("P(best): N(1, 3²) against N(0, 4²), which is Φ(1/5)", [normal, 1 - normal], found, 1e-9)
    found = _best(stats.StudentT(_row(1, 1), _row(2, 0), _row(1, 1)))
    yield near("P(best): two Cauchy posteriors, two scales apart, by algebra", [3 / 4, 1 / 4], found, 1e-9)

    yield _logistic_regression()

    digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    yield same('SHA-256 of "abc" (FIPS 180)', digest, content_hash(b"abc"))
    yield same("Ed25519 signature (RFC 8032, test 1)", RFC_8032_SIGNATURE, signing.sign(RFC_8032_SEED, b""))
    yield same("The ticket of the specification's first link", 755186959, draw.ticket(LINK))
    thirds, tickets = np.array([[333333334, 333333333, 333333333]]), [0, 333333333, 333333334, 666666667, 999999999]
    picked = draw.pick(thirds, np.array([tickets]))[0] + 1
    yield same(f"The arms that tickets {tickets} give at 1:1:1", [1, 1, 2, 3, 3], picked.tolist())


def _logistic_regression() -> Check:
    """4 of 10 on the control against 7 of 10, with the posterior summed over a fine grid of both parameters."""
    grid = (np.arange(-400, 400) + 0.5) / 50
    intercept, effect = grid[:, None], grid[None, :]
    log_density = -(intercept**2) / 8 - effect**2 / 2
    for successes, predictor in ((4, intercept), (7, intercept + effect)):
        log_density = log_density + successes * predictor - 10 * np.logaddexp(0, predictor)
    density = np.exp(log_density)
    expected = density[:, grid > 0].sum() / density.sum()
    design = checked_design(LOGISTIC)
    with rehearse(design) as rehearsal:
        rehearsal.import_history(design.target, [[{"y": int(i < k)} for i in range(10)] for k in (4, 7)])
        found = rehearsal.trial.status().arms["B"].prob_best
    return near("P(best): a logistic regression, against a sum over a grid", [expected], [found or math.nan], 0.003)


def _row(*values: float) -> Floats:
    return np.array([values], float)


def _best(posterior: stats.Posterior) -> list[float]:
    return [float(p) for p in stats.prob_best(posterior, np.ones(posterior.mean.shape, bool))[0]]
