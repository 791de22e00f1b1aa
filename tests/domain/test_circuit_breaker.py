"""Rule 9: which launches count as evidence that the release boots."""

import pytest

from tests.domain.factories import NOW, make_instance
from vastfleet.common.units import MINUTE
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import WARM_UP_STATES, InstanceState, RetireCause
from vastfleet.domain.outage_detection import evaluate_circuit_breaker


@pytest.mark.parametrize(("launched_by", "expected"), [(Actor.OPERATOR, False), (Actor.MAINTENANCE, True)])
def test_adopted_instance_is_not_a_recent_successful_launch(launched_by, expected):
    entered_at = {InstanceState.LOADING: NOW}
    failures = [
        make_instance(index, InstanceState.KILLED, retire_cause=RetireCause.FAULT, entered_at=entered_at)
        for index in (1, 2, 3)
    ]
    running = make_instance(4, launched_by=launched_by, entered_at=dict.fromkeys(WARM_UP_STATES, NOW))

    assert evaluate_circuit_breaker([*failures, running], 3 * MINUTE).is_tripped is expected
