"""The Curio layers of the nodes that prove through the fleet."""

import shlex
from itertools import pairwise

from vastfleet.config.settings import Settings

DEFAULT_TITLE = "vast-relay"


def get_layer_titles(settings: Settings) -> list[str]:
    """Return the layers that the proving process applies after `base`."""
    if settings.workload.mode == "node":
        return list(settings.workload.layers)
    words = [part for word in shlex.split(settings.relay.command) for part in word.split("=", 1)]
    values = [value for flag, value in pairwise(words) if flag in ("--layers", "--layer", "-l")]
    titles = [title.strip() for value in values for title in value.split(",")]
    return list(settings.demand.relay_layers) or titles or [DEFAULT_TITLE]
