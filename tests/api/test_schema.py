"""Schemathesis holds every answer to the schema. SCHEMATHESIS_EXAMPLES=200 makes it thorough."""

import os

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.mark.filterwarnings("ignore")
def test_no_request_gets_a_server_error_or_an_answer_outside_the_schema(serve, announce):
    live = serve()
    live.http.post("/v1/flows", json={"dst_addr": "198.18.4.7", "packets": 1})
    known = announce(live).detection.id
    schema = schemathesis.openapi.from_url(f"{live.url}/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) > 20
    for operation in operations:
        valid, invalid = (operation.as_strategy(generation_mode=mode) for mode in GenerationMode)

        @settings(
            max_examples=int(os.environ.get("SCHEMATHESIS_EXAMPLES", 3)),
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(valid | invalid)
        def conforms(case):
            case.call_and_validate(checks=CHECKS, timeout=90)
            if case.path.startswith("/v1/detections/{id}"):
                case.path_parameters["id"] = known
                case.call_and_validate(checks=CHECKS, timeout=90)

        conforms()


def test_the_docs_need_no_other_site(serve):
    http = serve().http
    assert "//" not in http.get("/docs").text.replace("://www.w3.org", "").split("<!--")[0]
    assert http.get("/static-offline-docs/swagger-ui-bundle.js").is_success
    assert http.get("/openapi.json").json()["components"]["schemas"]["Detection"]["examples"]
