"""The database size stays bounded, and the cost history stays complete."""

import pytest
from sqlalchemy import func, select

from tests.support.simulation import simulate_fleet
from vastfleet.common.units import DAY, HOUR
from vastfleet.store import schema

SLOW_SETTINGS = {
    "vast": {"poll": "6h"},
    "demand": {"poll": "6h"},
    "timeouts": {"heartbeat": "12h", "abandoned": "1d"},
}


def count_rows(sim):
    with sim.store.database.begin_transaction() as connection:
        tables = schema.metadata.tables.items()
        return {name: connection.scalar(select(func.count()).select_from(table)) for name, table in tables}


async def test_database_stays_bounded_and_keeps_costs_over_90_days(monkeypatch):
    monkeypatch.setattr("vastfleet.control.tasks.ledger.LEDGER_INTERVAL", 6 * HOUR)
    monkeypatch.setattr("vastfleet.control.tasks.charge_audit.AUDIT_INTERVAL", DAY)
    monkeypatch.setattr("vastfleet.control.tasks.retention.PRUNE_INTERVAL", DAY)
    timeouts = {**SLOW_SETTINGS["timeouts"], "boot": "6h", "params": "6h", "bench": "6h", "drain": "2h"}
    async with simulate_fleet(target=30, **SLOW_SETTINGS | {"timeouts": timeouts}) as sim:
        row_counts = {}
        for day in range(1, 91):
            await sim.run_for(DAY)
            for instance in sim.running:
                sim.controller.commands.retire_instance(instance.launch_id, force=True)
            row_counts[day] = count_rows(sim) if day in (45, 90) else None

        assert len(sim.world.all_instances) >= 90
        assert row_counts[90].pop("ledger") - row_counts[45].pop("ledger") <= 45 * 3  # one row per instance per day
        assert {name: count for name, count in row_counts[90].items() if count > 1.1 * row_counts[45][name] + 5} == {}
        days = sim.store.ledger.get_costs("day")
        assert len(days) >= 90
        assert sum(day.dollars for day in days) == pytest.approx(
            sum(sim.world.account.sum_by_instance().values()), rel=0.02
        )
