"""Commented design files to start from, one for each kind of rule and of outcome."""

from importlib import resources

from equipoise.design.files import nearest, shown
from equipoise.errors import Refused

ADAPTIVE_KINDS = ("best", "threshold", "utility", "continuous", "ordinal", "survival", "subgroups", "external")
KINDS = (*ADAPTIVE_KINDS, "fixed", "blocks", "minimization")


def template(kind: str) -> str:
    if kind not in KINDS:
        raise Refused(f"{shown(kind)} is not a kind of design{nearest(kind, KINDS)}")
    return (resources.files(__name__) / f"{kind}.toml").read_text(encoding="utf-8")
