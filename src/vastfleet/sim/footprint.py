"""A footprint is the disk, download and traffic that an instance pays for."""

from dataclasses import replace
from typing import Literal

from vastfleet.common.units import MB_PER_GB
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.sim.scenario import Scenario

type PeerFootprint = Literal["same", "stock"]

STOCK_WORKLOAD = WorkloadSettings(disk_gb=250, download_gb=145, mb_per_proof=50)  # Curio's standard installation


def apply_footprint(scenario: Scenario, workload: WorkloadSettings) -> Scenario:
    """A smaller disk also makes more offers usable."""
    return replace(scenario, parameters=scenario.parameters.with_workload_sizes(workload))


def build_baseline_scenario(scenario: Scenario, footprint: PeerFootprint) -> Scenario:
    return apply_footprint(scenario, STOCK_WORKLOAD) if footprint == "stock" else scenario


def get_footprint(scenario: Scenario) -> dict[str, float]:
    """Keyed by the names of the `[workload]` settings."""
    world = scenario.parameters
    return {"disk_gb": world.disk_gb, "download_gb": world.params_gb, "mb_per_proof": world.proof_gb * MB_PER_GB}


def describe_footprint(scenario: Scenario) -> str:
    template = "{disk_gb:g} GB of disk, a {download_gb:g} GB download and {mb_per_proof:g} MB per proof"
    return template.format_map(get_footprint(scenario))
