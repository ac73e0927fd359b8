"""The part of a predictive probability that is the same for every model."""

from collections.abc import Callable

import numpy as np

from equipoise.arrays import Floats
from equipoise.models.dataset import Outlook
from equipoise.models.seam import Forecast, Scope


def on_concurrent_future(
    outlook: Outlook, forecast: Forecast, scope: Scope, predict: Callable[[Forecast], Floats]
) -> Floats:
    """Calls `predict`, but leaves later recruits out of a concurrent comparison with an arm that is full.

    Those recruits could not have had that arm, so the final test will not use them.
    """
    if not (forecast.recruit and scope.concurrent) or forecast.when == "beats_value":
        return predict(forecast)
    offered = outlook.to_recruit.sum(1) > 0
    if forecast.when == "best" or forecast.control is None:
        gains = (offered | ~forecast.among).all(-1, keepdims=True)
    else:
        gains = offered & offered[:, forecast.control, None]
    if (gains | ~forecast.among).all():
        return predict(forecast)
    return np.where(gains, predict(forecast), predict(forecast._replace(recruit=False)))
