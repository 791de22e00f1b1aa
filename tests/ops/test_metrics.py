import json
import re

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.requirements import ROOT
from tests.support.simulation import make_offers, simulate_fleet
from vastfleet.common.units import MINUTE


async def scrape_metrics(sim):
    async with sim.create_operator_client() as http:
        families = text_string_to_metric_families((await http.get("/metrics")).text)
    return [sample for family in families for sample in family.samples]


def find_metric_names(path):
    return set(re.findall(r"\bvastfleet_\w+", (ROOT / path).read_text()))


async def test_exported_metrics_match_alert_rules_grafana_dashboard_and_manual():
    limits = {"max_spend_per_day": 500, "max_spend_per_month": 5000, "max_instances": 1}
    async with simulate_fleet(credit=10, limits=limits, offers=make_offers(2)) as sim:
        await sim.run_until(lambda: sim.controller.state.delivered_proof_count)
        samples, instance = await scrape_metrics(sim), sim.running[0]
        delivered, spend_rate = sim.controller.state.delivered_proof_count, sim.snapshot.budget.spend_rate

        sim.queue.is_down = True
        await sim.run_for(5 * MINUTE)
        without_demand = {sample.name: sample.value for sample in await scrape_metrics(sim)}

    values = {sample.name: sample.value for sample in samples}
    exported = {name for name in values if name.startswith("vastfleet_")}
    for path in ("deploy/prometheus/rules.yml", "deploy/grafana/vastfleet.json"):
        assert set() < find_metric_names(path) <= exported
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [name for name in exported if f"`{name.removeprefix('vastfleet_')}`" not in manual] == []

    assert values["vastfleet_proofs_total"] == delivered
    assert values["vastfleet_spend_dollars_per_hour"] == pytest.approx(spend_rate)
    assert values["vastfleet_box_proofs_per_hour"] == instance.rate
    assert without_demand["vastfleet_demand_known"] == 0
    assert "vastfleet_queued_proofs" not in without_demand  # unknown is not zero


def test_grafana_panels_do_not_overlap():
    panels = json.loads((ROOT / "deploy/grafana/vastfleet.json").read_text())["panels"]
    positions = [panel["gridPos"] for panel in panels]
    cells = [
        (position["x"] + x, position["y"] + y)
        for position in positions
        for x in range(position["w"])
        for y in range(position["h"])
    ]
    assert len(cells) == len(set(cells))
