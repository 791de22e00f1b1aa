import json

import pytest
from typer.testing import CliRunner

from vastfleet.cli.main import app
from vastfleet.sim.world import generate_market


@pytest.fixture
def run_simulate(tmp_path, caplog):
    caplog.set_level("INFO", "vastfleet")  # restores the level, which the command lowers
    trace, market = tmp_path / "<b>jobs.csv", tmp_path / "offers.json"
    trace.write_text("minute,arrivals\n0,20\n30,30\n60,40\n90,20\n")
    market.write_text(json.dumps(generate_market(1, size=100)))

    def invoke_command(*arguments):
        inputs = ["--trace", trace, "--market", market, "--max-wait", "3h"]
        return CliRunner().invoke(app, ["simulate", *map(str, [*inputs, *arguments])], catch_exceptions=False)

    return invoke_command


def test_compare_scores_and_charts_every_policy_on_either_footprint(run_simulate, tmp_path):
    options = ("--mean-rate", "60", "--seed", "2", "--compare", "--json")
    result = run_simulate(*options, "--report", tmp_path / "report.html")

    policies = json.loads(result.stdout)["policies"]
    assert list(policies) == ["vastfleet", "static", "predecessor", "keda", "skypilot", "serverless", "hindsight"]
    assert policies["vastfleet"]["on_time"] >= 0.95
    assert 0 < policies["hindsight"]["cost_per_proof"] < policies["vastfleet"]["cost_per_proof"]
    report = (tmp_path / "report.html").read_text()
    assert (report.count("<svg"), "<b>" in report) == (4, False)

    stock = json.loads(run_simulate(*options, "--peer-footprint", "stock").stdout)["policies"]
    assert stock["vastfleet"] == policies["vastfleet"]
    assert policies["keda"]["footprint"] == policies["vastfleet"]["footprint"]
    assert stock["keda"]["footprint"] == {"disk_gb": 250, "download_gb": 145, "mb_per_proof": 50}
    assert stock["keda"]["cost_per_proof"] > policies["keda"]["cost_per_proof"]


def test_same_seed_reproduces_the_result(run_simulate):
    first, repeated, other = (run_simulate("--seed", seed, "--max-wait", "1h", "--json").stdout for seed in "556")

    assert json.loads(first)["policies"] == json.loads(repeated)["policies"] != json.loads(other)["policies"]


def test_limits_from_config_file_are_applied(run_simulate, tmp_path):
    config_path = tmp_path / "mine.toml"
    config_path.write_text('[limits]\nmax_spend_per_hour = 0.01\n[demand]\nsource = "relay"\n')

    result = json.loads(run_simulate("--config", config_path, "--json").stdout)["policies"]["vastfleet"]

    assert (result["dollars"], result["on_time"], result["cost_per_proof"]) == (0, 0, None)


def test_owned_host_that_covers_demand_costs_only_its_stated_price(run_simulate):
    result = run_simulate("--mean-rate", "30", "--owned-rate", "40", "--owned-cost-per-hour", "0.5", "--json")

    policy = json.loads(result.stdout)["policies"]["vastfleet"]
    assert (policy["dollars"], policy["on_time"]) == (pytest.approx(0.5 * (2 + 3)), 1)
