"""The environment of the relay's Curio process."""

import pytest

from tests.relay.harness import create_relay_deployment, start_relay
from tests.support.processes import wait_until

CURIO = """sh -c 'printf %s "$CURIO_REPO_PATH" > part; mv part repo-path; exec sleep 600'"""


@pytest.mark.parametrize(("variable", "expected"), [(None, "prover.curio"), ("/srv/curio", "/srv/curio")])
def test_curio_gets_its_own_repository_unless_variable_is_set(tmp_path, variable, expected):
    with create_relay_deployment(tmp_path, relay={"command": CURIO}) as deployment:
        deployment.env.pop("CURIO_REPO_PATH", None)
        if variable:
            deployment.env["CURIO_REPO_PATH"] = variable
        start_relay(deployment)
        wait_until((tmp_path / "repo-path").exists)
        assert (tmp_path / "repo-path").read_text() == str(tmp_path / expected)
