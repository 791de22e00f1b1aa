"""schemathesis against a real `serve`. VASTFLEET_TEST_EXAMPLES sets the number of cases per route."""

import os
from unittest import SkipTest

import httpx2
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode

from tests.support.processes import create_deployment, wait_until
from tests.support.simulation import TOKEN, simulate_fleet
from vastfleet.api.worker.app import create_worker_app

EXAMPLES = int(os.environ.get("VASTFLEET_TEST_EXAMPLES", "3"))


@pytest.fixture
def deployment(tmp_path):
    with create_deployment(tmp_path) as deployment:
        deployment.start_manager()
        wait_until(deployment.get_instances)
        yield deployment
        assert "Traceback" not in (tmp_path / "serve.log").read_text()


def fuzz_routes(openapi, url, token, **known):
    """Fuzz every route, using `known` ids so that some look-ups succeed. Return the routes that need no token."""
    operations = [result.ok() for result in schemathesis.openapi.from_dict(openapi).get_all_operations()]
    for operation in operations:
        takes_input = operation.body or any(operation.iter_parameters())
        for mode in GenerationMode if takes_input else [GenerationMode.POSITIVE]:

            @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
            @given(operation.as_strategy(generation_mode=mode), st.booleans())
            def check_no_server_error(case, use_known):
                for part in (case.path_parameters, case.query, case.body):
                    if use_known and isinstance(part, dict):
                        part.update({key: known[key] for key in known.keys() & part.keys()})
                response = case.call(base_url=url, headers={"Authorization": f"Bearer {token}"})
                assert response.status_code < 500 or response.status_code == 503, case.as_curl_command()

            try:
                check_no_server_error()
            except Unsatisfiable, SkipTest:
                assert mode is GenerationMode.NEGATIVE  # some routes have no invalid request
    with httpx2.Client(base_url=url) as anonymous:
        statuses = {each.label: anonymous.request(each.method, each.path).status_code for each in operations}
    return [label for label, status in statuses.items() if status != 401]


def test_operator_routes_require_token_and_return_no_server_error(deployment):
    openapi, instance = deployment.http.get("/openapi.json").json(), deployment.get_instances()[0]
    known = {"uuid": instance["uuid"], "vast_id": instance["vast_id"], "offer_id": 5, "machine_id": 1}

    assert fuzz_routes(openapi, str(deployment.http.base_url), TOKEN, **known) == ["GET /healthz"]


async def test_worker_routes_require_token_and_return_no_server_error(deployment):
    async with simulate_fleet(target=0) as sim:
        openapi = create_worker_app(sim.controller).openapi()
    instance = deployment.get_instances()[0]
    token = deployment.emulator.containers[instance["vast_id"]].environment["VASTFLEET_WORKER_TOKEN"]

    assert fuzz_routes(openapi, deployment.sections["server"]["public_url"], token, uuid=instance["uuid"]) == []
