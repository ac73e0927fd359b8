"""A regression as a Stan program with its data, so that a look can be checked with another tool.

The program states the model participant by participant, as the design does. It shares none of the integrator's
rearrangements.
"""

import json
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from equipoise.arrays import Mask
from equipoise.models.regression.posterior import RegressionPosterior


def stan_files(posterior: RegressionPosterior, concurrent: Mask | None = None) -> dict[str, str]:
    """`model.stan` and `data.json`, for a batch of one row.

    With concurrent[arm], the data are those of participants who could have had all of these arms, and the program
    finds the best of them.
    """
    terms, batch, rows = posterior.terms, posterior.batch, posterior.batch_rows[:1]
    left_out = batch.left_out(rows, None if concurrent is None else concurrent[None])[0]
    group = batch.dataset.group[rows if len(batch.dataset.group) > 1 else 0]
    participants = batch.participants.take(rows, ~left_out[group])
    counted = participants.counted[0]
    value = participants.value[0, counted]
    data: dict[str, Any] = {"N": counted.sum(), "arm": participants.arm[0, counted] + 1}
    data["compared"] = np.ones(len(terms.design.arms), int) if concurrent is None else concurrent.astype(int)
    data["y"] = value if terms.kind == "continuous" else value.astype(int) + (terms.kind == "ordinal")
    if participants.days is not None:
        data["days"] = participants.days[0, counted]
    for column, (name, level) in enumerate(terms.adjustments, 1):
        values = participants.adjusted[name][0, counted]
        data[f"x{column}"] = values if level is None else (values == level).astype(int)
    if participants.site is not None:
        sites, site = np.unique(participants.site[0, counted], return_inverse=True)
        data |= {"sites": np.int64(len(sites)), "site": site + 1}
    if participants.period is not None:
        period = participants.period[0, counted]
        data |= {"periods": period.max(initial=0) + 1, "period": period + 1}
    if terms.model.subgroups:
        data["subgroup"] = participants.adjusted[terms.model.subgroups.by][0, counted] + 1
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return {
        "model.stan": templates.get_template("model.stan.jinja").render(
            terms=terms, design=terms.design, model=terms.model, kind=terms.kind, digest=participants.digest()
        ),
        "data.json": json.dumps({name: values.tolist() for name, values in data.items()}) + "\n",
    }
