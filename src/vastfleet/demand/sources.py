"""Creates the demand source that `demand.source` selects."""

import time
from collections.abc import Callable

from vastfleet.common.errors import InvalidInputError
from vastfleet.config.settings import Settings
from vastfleet.demand.fixed import FixedSource
from vastfleet.demand.http import HttpSource
from vastfleet.demand.prometheus import PrometheusSource
from vastfleet.domain.demand import DemandSource
lazy from vastfleet.demand.curio import CurioSource  # psycopg is slow to import


def open_source(settings: Settings, now: Callable[[], float] = time.time) -> DemandSource:
    match settings.demand.source:
        case "fixed":
            return FixedSource()
        case "http":
            return HttpSource(settings.demand)
        case "prometheus":
            return PrometheusSource(settings.demand)
        case "curio":
            return CurioSource(settings, now)
    raise InvalidInputError('demand.source: "relay" requires workload.mode = "relay"')
