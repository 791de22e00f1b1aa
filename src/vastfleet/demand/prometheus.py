"""The `prometheus` source: demand from PromQL queries."""

import asyncio
import json
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from vastfleet.common.units import MINUTE
from vastfleet.config.settings.demand import DemandSettings
from vastfleet.demand.http import build_reading, parse_figure
from vastfleet.demand.http_client import JsonClient
from vastfleet.domain.demand import DemandReading, DemandUnknownError

type Sample = tuple[float, object]  # time, value

_SETTING_BY_FIGURE = {
    "queued": "queued_query",
    "running": "running_query",
    "oldest_wait_s": "oldest_wait_query",
    "completed_total": "completed_query",
}
MISSING_SERIES_TIMEOUT = 30 * MINUTE
MIN_MISSING_PROOFS = 10  # a smaller series may have emptied, and an exporter may omit an empty one


class _Series(BaseModel):
    metric: dict[str, str] = {}
    value: Sample


class _Vector(BaseModel):
    kind: Literal["vector"] = Field(alias="resultType")
    result: list[_Series]


class _Scalar(BaseModel):
    kind: Literal["scalar"] = Field(alias="resultType")
    result: Sample


class _QueryResponse(BaseModel):
    status: Literal["success"]
    data: Annotated[_Vector | _Scalar, Field(discriminator="kind")]
    warnings: list[str] | None = None  # how Prometheus, Thanos and Mimir report a partial result
    is_partial: bool | None = Field(None, alias="isPartial")  # how VictoriaMetrics does


class PrometheusSource:
    def __init__(self, settings: DemandSettings) -> None:
        self._settings = settings
        self._client = client = JsonClient(settings)
        self._endpoint = client.url.copy_with(path=f"{client.url.path.rstrip('/')}/api/v1/query")
        self._queued_at = 0.0  # on the server's clock
        self._queued_by_labels: dict[str, float] = {}  # of the latest complete result

    async def read_demand(self) -> DemandReading:
        figures: dict[str, float] = {}
        errors: dict[str, str] = {}

        async def read_figure(name: str, setting: str) -> None:
            try:
                if values := await self._run_query(name, getattr(self._settings, setting)):
                    figures[name] = max(values) if name == "oldest_wait_s" else sum(values)
                elif name == "queued":
                    # A failed exporter also gives no series, and must not be read as an empty queue.
                    errors[name] = "demand.queued_query matches no series; check it and its exporter"
            except DemandUnknownError as error:
                errors[name] = f"demand.{setting}: {error}"

        # Concurrently, so that the timeouts of optional queries do not add up and make the reading stale.
        await asyncio.gather(*(read_figure(name, setting) for name, setting in _SETTING_BY_FIGURE.items()))
        return build_reading(figures, errors)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _run_query(self, figure_name: str, query: str) -> list[float]:
        if not query:
            return []
        client = self._client
        document = await client.fetch_json(self._endpoint.copy_set_param("query", query))
        try:
            response = _QueryResponse.model_validate(document)
        except ValidationError:
            body = client.quote_text(json.dumps(document))
            raise DemandUnknownError(f"expected a scalar or an instant vector, got {body}") from None
        # Servers that have no `infos` field list those notices, which do not affect the result, as warnings.
        warnings = [warning for warning in response.warnings or () if not warning.startswith("PromQL info")]
        if warnings or response.is_partial:
            raise DemandUnknownError(
                f"the result may be partial: {client.quote_text('; '.join(warnings) or 'isPartial')}"
            )
        data = response.data
        series = data.result if isinstance(data, _Vector) else [_Series(value=data.result)]
        values = [parse_figure(figure_name, each.value[1], client) for each in series]
        if figure_name == "queued" and series:
            labels = [json.dumps(each.metric, sort_keys=True) for each in series]
            self._check_missing_series(dict(zip(labels, values, strict=True)), series[0].value[0])
        return values

    def _check_missing_series(self, queued_by_labels: dict[str, float], now: float) -> None:
        """The result omits a failed exporter's series with no warning. A series that replaces it is accepted."""
        previous = self._queued_by_labels
        missing = {labels: count for labels, count in previous.items() if labels not in queued_by_labels}
        # `or vector(0)` adds a series without labels, and says that a missing series is empty.
        is_replaced = "{}" in queued_by_labels or not queued_by_labels.keys() <= previous.keys()
        is_recent = 0 <= now - self._queued_at < MISSING_SERIES_TIMEOUT
        if is_recent and not is_replaced and (count := sum(missing.values())) > MIN_MISSING_PROOFS:
            names = self._client.quote_text(", ".join(missing))
            raise DemandUnknownError(f"the series of {count:g} queued proofs are missing: {names}")
        self._queued_by_labels, self._queued_at = queued_by_labels, now
