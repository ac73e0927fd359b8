"""FastAPI's OpenAPI document, completed with what FastAPI cannot see.

That is each route's permission, the schema of its answer (a msgspec struct), and the inputs that are not a handler's
parameters: the trial, the idempotency key and an uploaded file.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from fastapi import FastAPI, Response

from equipoise.daemon import problems
from equipoise.daemon.admission import Audience
from equipoise.daemon.api.dependencies import LONGEST_KEY
from equipoise.daemon.api.routes import QuickRoute
from equipoise.service.permissions import ROLES

_TRIAL = {"name": "trial", "in": "path", "required": True, "schema": {"type": "string"}}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A write under a key that the account has used is not done again.",
    "schema": {"type": "string", "minLength": 1, "maxLength": LONGEST_KEY},
}
_FILE = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_PROBLEM = {problems.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}}
REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request was refused, and nothing was stored.", "content": _PROBLEM},
    503: {"description": "The same request can safely be sent again.", "content": _PROBLEM},
}


def document(app: FastAPI, routes: Sequence[QuickRoute]) -> dict[str, Any]:
    described = app.openapi()
    returned = [bytes if route.hints["return"] is Response else route.hints["return"] for route in routes]
    (_, *answers), schemas = msgspec.json.schema_components(
        [problems.ProblemDocument, *returned], ref_template="#/components/schemas/{name}"
    )
    assert not schemas.keys() & described["components"]["schemas"].keys(), "an input and an answer share a name"
    described["components"]["schemas"] |= schemas
    for route, answer in zip(routes, answers, strict=True):
        for method in route.methods or ():
            _complete(described["paths"][route.path_format][method.lower()], route, answer)
    return described


def _complete(operation: dict[str, Any], route: QuickRoute, answer: dict[str, Any]) -> None:
    permission = route.permission
    if isinstance(permission, Audience):
        allowed = permission.value
    else:
        allowed = ", ".join(role for role in permission.roles if role in ROLES)
    operation["description"] = f"{route.description}\n\nFor: {allowed}.".strip()
    operation["x-permission"] = permission.name
    if permission is Audience.ANYONE:
        operation["security"] = []
    parameters = operation.setdefault("parameters", [])
    if "{trial}" in route.path and "trial" not in route.hints:
        parameters.insert(0, _TRIAL)
    if route.methods == {"POST"}:
        parameters.append(_KEY)
    if "upload" in route.hints:
        operation["requestBody"] = _FILE
    for status, response in operation["responses"].items():
        if status.startswith("2") and route.hints["return"] is not Response:
            response["content"] = {"application/json": {"schema": answer}}
