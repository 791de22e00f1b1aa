"""Every external name of release 0.1.0 still exists. interface_contract.py describes the fixtures."""

import pytest

from tests.contracts import interface_serve, interface_standalone, interface_static

EXTRACTORS = [
    interface_static.extract_command_tree,
    interface_static.extract_settings,
    interface_static.extract_rule_labels,
    interface_static.extract_source_literals,
    interface_standalone.extract_simulation_output,
    interface_standalone.extract_agent_eval_output,
    interface_standalone.extract_trial_output,
    interface_standalone.extract_mcp_tools,
    interface_standalone.extract_launch_inputs,
    interface_standalone.extract_alert_keys_and_rejection_labels,
    interface_serve.extract_serve_session,
]


@pytest.mark.parametrize("extract_contracts", EXTRACTORS)
def test_released_names_are_unchanged(extract_contracts, tmp_path):
    violations = [violation for contract in extract_contracts(tmp_path) for violation in contract.find_violations()]

    assert not violations, "\n".join(violations)
