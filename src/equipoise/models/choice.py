"""Which model each target of a design has. A new model is a module of this package, and a branch here."""

from equipoise.design import Design, Target
from equipoise.models.conjugate import Conjugate
from equipoise.models.seam import Model
from equipoise.models.uploaded import Uploaded


def models_of(design: Design, *, exact: bool = True) -> dict[str, Model]:
    """Each target's model. With `exact=False`, as in a simulation, some work to a looser accuracy."""
    return {name: _model_of(design, target, exact) for name, target in design.targets.items()}


def _model_of(design: Design, target: Target, exact: bool) -> Model:
    if design.allocation.posterior and target is design.target:
        return Uploaded(target)
    if target.regression:
        from equipoise.models.regression import Regression  # it loads much of SciPy, which other designs do without

        return Regression(design, target, exact=exact)
    return Conjugate(target, exact)
