"""Generated requests, valid and not, against the application in this process."""

from copy import deepcopy

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from jsonschema_rs import Draft202012Validator
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    status_code_conformance,
)

from equipoise.service.permissions import Action
from tests.daemon.serving import PASSWORD, answer, enrolment

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance]
KNOWN = {"trial": "masked", "participant": "P-1", "number": "P-1", "account": "auditor", "site": "leeds"}


@pytest.mark.parametrize("examples", [2, pytest.param(30, marks=pytest.mark.campaign)])
def test_no_request_gets_a_server_error_or_an_answer_outside_the_schema(api, examples):
    """The caller has a role that the route needs, and names are often real ones, so that requests get far."""
    trial = api.start()
    trial.randomize(**enrolment("P-1"))
    trial.record_outcomes("P-1", {"response": 1})
    document = answer(api.get(None, "/openapi.json"))
    schema = schemathesis.openapi.from_dict(deepcopy(document))
    operations = sorted((each.ok() for each in schema.get_all_operations()), key=lambda each: "close" in each.path)
    answered = set()

    for operation in operations:

        @settings(
            max_examples=examples,
            derandomize=examples < 10,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(st.one_of([operation.as_strategy(mode) for mode in modes_of(operation)]), st.booleans())
        def send(case, made_up):
            for part in (case.path_parameters, case.body):
                if isinstance(part, dict):
                    real = {"trial": "masked"} if made_up else KNOWN
                    part.update({key: value for key, value in (real | {"password": PASSWORD}).items() if key in part})
            headers = {"Authorization": f"Bearer {api.tokens[role_for(case.operation)]}"}
            response = case.call(app=api.client.app, headers=headers)
            case.validate_response(response, checks=CHECKS)
            assert_as_documented(document, case, response)
            if response.status_code < 300:
                answered.add(case.operation.label)

        send()
    assert len(answered) > len(operations) / 3


def assert_as_documented(document, case, response):
    """Schemathesis's own check cannot read a list of tuples, which JSON Schema 2020-12 writes with prefixItems."""
    responses = document["paths"][case.path][case.method.lower()]["responses"]
    content = (responses.get(str(response.status_code)) or responses["4XX"])["content"]
    for media_type, described in content.items():
        if media_type.endswith("json"):
            Draft202012Validator(described["schema"] | {"components": document["components"]}).validate(response.json())


def role_for(operation):
    permission = operation.definition.raw["x-permission"]
    return Action[permission].roles[0] if permission in Action.__members__ else "admin"


def modes_of(operation):
    return list(GenerationMode) if operation.method.upper() == "POST" or operation.query else [GenerationMode.POSITIVE]
