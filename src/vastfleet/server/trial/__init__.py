"""`vastfleet trial`: takes one instance through every phase, in a separate fleet."""

from vastfleet.common.units import MINUTE
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.identity import has_fleet_name
from vastfleet.server.isolated_config import isolate_config

MAX_ABANDONED_TIMEOUT = 5 * MINUTE  # if the trial gets SIGKILL, its instance destroys itself after this


def get_trial_config(config: ConfigDirectory) -> ConfigDirectory:
    """Its identity file exists from the start of a trial until vast.ai confirms that no instance is left."""
    demand = {"source": "fixed", "target_proofs_hr": 0}
    timeouts = {"abandoned": min(config.settings.timeouts.abandoned, MAX_ABANDONED_TIMEOUT)}
    return isolate_config(config, "trial", limits={"max_instances": 1}, demand=demand, timeouts=timeouts)


def has_fleet_or_trial_name(label: str, config: ConfigDirectory) -> bool:
    return any(has_fleet_name(label, each.settings.fleet.name) for each in (config, get_trial_config(config)))
