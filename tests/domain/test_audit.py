"""Corrections of the ledger from a charge that is rounded to a tenth of a cent."""

import pytest

from tests.domain.factories import NOW, make_instance
from vastfleet.common.units import HOUR
from vastfleet.domain.audit import LedgerTotal, compute_corrections
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.provider import Charge


@pytest.mark.parametrize(
    ("state", "recorded", "charged", "expected_total"),
    [
        (InstanceState.LOADING, 0.025, 0, 0),
        (InstanceState.LOADING, 0.0003, 0, 0.0003),
        (InstanceState.RUNNING, 0.0032, 0.001, 0.001),
        (InstanceState.RUNNING, 2, 0, 2),
    ],
)
def test_small_charge_corrects_ledger_unless_it_is_missing(state, recorded, charged, expected_total):
    instance = make_instance(state=state, destroyed_at=NOW - HOUR)
    charge = Charge(provider_instance_id=1, label="", started_at=None, ended_at=None, gpu=charged, disk=0, traffic=0)

    entries = compute_corrections(instance.launch_id, charge, LedgerTotal(gpu=recorded), instance, 0, NOW)

    assert recorded + sum(entry.dollars for entry in entries) == pytest.approx(expected_total, abs=1e-9)
