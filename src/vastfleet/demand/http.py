"""The `http` source: a URL that returns a small JSON object."""

import json
from collections.abc import Mapping
from contextlib import suppress

from vastfleet.common.units import DAY
from vastfleet.config.settings.demand import DemandSettings
from vastfleet.demand.http_client import JsonClient
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.demand import DemandReading, DemandUnknownError

# The limit on a wait rejects `now - 0`, which an unset timestamp gives.
MAX_VALUE_BY_FIGURE = {"queued": 1e15, "running": 1e15, "oldest_wait_s": 365 * DAY, "completed_total": 1e15}


class HttpSource:
    def __init__(self, settings: DemandSettings) -> None:
        self._client = JsonClient(settings)

    async def read_demand(self) -> DemandReading:
        document = await self._client.fetch_json(self._client.url)
        if not isinstance(document, dict) or document.get("queued") is None:
            body = self._client.quote_text(json.dumps(document))
            raise DemandUnknownError(f"demand.url: the response body has no `queued`: {body}")
        figures, errors = {}, {}
        for name in MAX_VALUE_BY_FIGURE:
            try:
                if document.get(name) is not None:
                    figures[name] = parse_figure(name, document[name], self._client)
            except DemandUnknownError as error:
                errors[name] = f"demand.url: {name}: {error}"
        return build_reading(figures, errors)

    async def aclose(self) -> None:
        await self._client.aclose()


def parse_figure(name: str, value: object, client: JsonClient) -> float:
    max_value = MAX_VALUE_BY_FIGURE[name]
    with suppress(ValueError):
        if 0 <= (number := float(str(value))) <= max_value:
            return number
    raise DemandUnknownError(f"expected a number from 0 to {max_value:g}, got {client.quote_text(json.dumps(value))}")


def build_reading(figures: Mapping[str, float], errors: Mapping[str, str]) -> DemandReading:
    """Both arguments are keyed by figure name. Only an error in `queued` makes demand unknown."""
    if "queued" in errors:
        raise DemandUnknownError(errors["queued"])
    # The wait of an empty queue is undefined, and is often reported as NaN.
    messages = [message for name, message in errors.items() if figures["queued"] or name != "oldest_wait_s"]
    message = f"An optional demand figure is ignored ({'; '.join(messages)})."
    return DemandReading(
        queued=round(figures["queued"]),
        running=round(figures.get("running", 0)),
        oldest_wait_s=figures.get("oldest_wait_s"),
        completed_total=round(figures["completed_total"]) if "completed_total" in figures else None,
        alert_conditions=(AlertCondition("demand_incomplete", "warning", message),) if messages else (),
    )
