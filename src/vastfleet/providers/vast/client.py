"""The Provider for vast.ai's REST API."""

import asyncio
import contextlib
import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import httpx2

from vastfleet.common.clock import Clock
from vastfleet.domain.provider import (
    Charge,
    CreateRequest,
    CreateResult,
    InstanceListing,
    InvalidRequestError,
    Offer,
    OfferQuery,
    OfferUnavailableError,
    ProviderError,
    ProviderInstance,
    ProviderRejectedError,
    StartQueuedError,
)
from vastfleet.domain.scheduled_job import ScheduledJob
from vastfleet.providers.vast import parsing, requests, scheduled_jobs
from vastfleet.providers.vast.connection import Connection, TimeListener
from vastfleet.providers.vast.fields import parse_number, parse_positive_int, parse_signed_number
from vastfleet.providers.vast.quota import SearchQuota
from vastfleet.providers.vast.rate_limit import Endpoint
from vastfleet.providers.vast.responses import VastResponse

_ALL_COLUMNS = {"select_filters": "{}", "order_by": '[{"col":"id","dir":"asc"}]', "limit": "25"}
_SELECTED_COLUMNS = _ALL_COLUMNS | {"select_cols": json.dumps(parsing.INSTANCE_COLUMNS, separators=(",", ":"))}
_MAX_PAGES = 1000
_MAX_PAGE_RETRIES = 2
_MAX_LOG_POLLS = 30
_LOG_POLL_INTERVAL = 0.3


class VastClient:
    """`timeout` limits each request, from connecting to the last byte, in real seconds."""

    def __init__(
        self,
        url: str,
        key: str,
        clock: Clock,
        transport: httpx2.AsyncBaseTransport | None = None,
        timeout: float = 30,
        on_time: TimeListener | None = None,
    ) -> None:
        self._clock = clock
        self._api = Connection(url, key, clock, transport, timeout, on_time)
        self._quota = SearchQuota(clock.now())
        self._parser = parsing.InstanceParser()
        self._can_select_columns = True

    async def aclose(self) -> None:
        await self._api.aclose()

    async def search_offers(self, query: OfferQuery, *, urgent: bool = False) -> Sequence[Offer]:
        row_count = requests.compute_row_limit(query)
        self._quota.check_allowance(row_count, self._clock.now(), urgent=urgent)  # fail before waiting for a slot
        endpoint = Endpoint.SEARCH if query.offer_id is None else Endpoint.LOOKUP
        await self._api.wait_for_slot(endpoint)
        # vast.ai may count the requested or the returned rows, so count the larger.
        limit = self._quota.consume_rows(row_count, self._clock.now(), urgent=urgent)
        try:
            rows = await self._search_rows(endpoint, query, limit)
        except ProviderError:
            self._quota.refund_rows(limit)  # otherwise retries during an outage would exhaust the quota
            raise
        return requests.parse_matching_offers(rows, query)

    async def create_instance(self, request: CreateRequest) -> CreateResult:
        path, body = f"/api/v0/asks/{request.offer_id}/", requests.build_create_body(request)
        secrets = requests.get_secrets(request)
        response = await self._api.call_endpoint(Endpoint.CREATE, "PUT", path, body, secrets=secrets)
        if instance_id := parse_positive_int(response.body.get("new_contract")):
            return CreateResult(instance_id, is_started=response.is_confirmed)
        if response.is_client_error and response.has_error_text("no_such_ask"):
            raise OfferUnavailableError(f"offer {request.offer_id} is no longer available")
        raise response.build_error("`new_contract` is missing")

    async def list_instances(self) -> InstanceListing:
        pages = await self._fetch_instance_pages()
        parsed = self._parser.parse_rows(_get_instance_rows(pages))
        instances = {instance.provider_instance_id: instance for instance in parsed if instance}
        unreadable_count = sum(instance is None for instance in parsed)
        # Instances can be created or destroyed between pages, so only a count below every page's total proves a gap.
        totals = [total for page in pages if (total := parse_number(page.body.get("total_instances"))) is not None]
        listed_count, expected_count = len(instances) + unreadable_count, min(totals, default=0)
        if listed_count < expected_count:
            raise ProviderError(f"vast.ai listed only {listed_count} of {expected_count:.0f} instances")
        return InstanceListing(list(instances.values()), unreadable_count)

    async def get_instance(self, provider_instance_id: int) -> ProviderInstance | None:
        path = _build_instance_path(provider_instance_id)
        response = await self._api.call_endpoint(Endpoint.SHOW, "GET", path, params={"owner": "me"})
        row = response.body.get("instances", {})
        if _is_instance_missing(response) or (response.is_ok and row is None):
            return None
        instance = parsing.parse_instance(row)
        if response.is_ok and instance and instance.provider_instance_id == provider_instance_id:
            return instance
        raise response.build_error(f"the response does not contain instance {provider_instance_id}")

    async def start_instance(self, provider_instance_id: int) -> None:
        await self._set_state(provider_instance_id, "running")

    async def stop_instance(self, provider_instance_id: int) -> None:
        await self._set_state(provider_instance_id, "stopped")

    async def destroy_instance(self, provider_instance_id: int) -> None:
        path = _build_instance_path(provider_instance_id)
        response = await self._api.call_endpoint(Endpoint.DESTROY, "DELETE", path, {})
        if not (response.is_confirmed or _is_instance_missing(response)):
            raise response.build_error("`success` is missing")

    async def save_scheduled_job(self, provider_instance_id: int, job: ScheduledJob) -> int | None:
        return await scheduled_jobs.save_job(self._api, provider_instance_id, job)

    async def delete_scheduled_job(self, provider_instance_id: int, provider_job_id: int | None) -> None:
        await scheduled_jobs.delete_job(self._api, provider_instance_id, provider_job_id)

    async def get_container_log(self, provider_instance_id: int, lines: int) -> str:
        path = f"/api/v0/instances/request_logs/{provider_instance_id}/"
        response = await self._api.call_endpoint(Endpoint.LOGS, "PUT", path, {"tail": str(lines)})
        url = response.body.get("result_url")
        if not (response.is_ok and isinstance(url, str)):
            raise response.build_error("the log URL is missing")
        for _ in range(_MAX_LOG_POLLS):
            await self._clock.sleep(_LOG_POLL_INTERVAL)
            if (log := await self._api.download_log(url)) is not None:
                return log
        raise ProviderError(f"the host has not uploaded the log of instance {provider_instance_id}; it may be offline")

    async def get_credit(self) -> float:
        response = await self._api.call_endpoint(Endpoint.CREDIT, "GET", "/api/v0/users/current/")
        credit = parse_signed_number(response.body.get("credit"))
        if credit is None:
            # The meaning of `balance` for a renter is unconfirmed, so zero is treated as unknown and blocks no launch.
            credit = parse_number(response.body.get("balance")) or None
        if not response.is_ok or credit is None:
            raise response.build_error("`credit` is missing")
        return credit

    async def get_charges(self, since: float, until: float) -> Sequence[Charge]:
        days = json.dumps({"day": {"gte": math.floor(since), "lte": math.ceil(until)}})
        params = {"select_filters": days, "latest_first": "false", "limit": "500", "format": "table"}
        totals: dict[int, Charge] = {}
        for page in await self._fetch_pages(Endpoint.CHARGES, "/api/v0/charges/", params, "results"):  # oldest first
            for charge in filter(None, map(parsing.parse_charge, page.body["results"])):
                earlier = totals.get(charge.provider_instance_id)
                totals[charge.provider_instance_id] = _add_charges(earlier, charge) if earlier else charge
            await asyncio.sleep(0)  # parsing a page blocks the event loop
        return list(totals.values())

    async def _search_rows(self, endpoint: Endpoint, query: OfferQuery, limit: int) -> list[Any]:
        body = requests.build_search_body(query, limit)
        response = await self._api.call_endpoint(endpoint, "POST", "/api/v0/bundles/", body, has_slot=True)
        if response.is_quota_exceeded:
            self._quota.block_searches(self._clock.now(), response.retry_after)
        rows = response.body.get("offers")
        if not (response.is_ok and isinstance(rows, list)):
            raise response.build_error("`offers` is missing")
        daily_limit = parse_number(response.headers.get("x-ratelimit-limit"))
        remaining = parse_number(response.headers.get("x-ratelimit-remaining"))
        # A limit smaller than one search must be counting requests, not rows.
        if daily_limit and daily_limit > requests.MAX_SEARCH_ROWS and remaining is not None:
            self._quota.sync_remaining(self._clock.now(), remaining=remaining, limit=daily_limit)
        return rows

    async def _set_state(self, instance_id: int, state: str) -> None:
        path = _build_instance_path(instance_id)
        response = await self._api.call_endpoint(Endpoint.MANAGE, "PUT", path, {"state": state})
        if _is_instance_missing(response):
            raise ProviderRejectedError(f"vast.ai has no instance {instance_id}")
        if state == "running" and response.has_error_code("resources_unavailable"):
            raise StartQueuedError(response.format_message())
        if not response.is_confirmed:
            raise response.build_error("`success` is missing")

    async def _fetch_instance_pages(self) -> list[VastResponse]:
        """A full row includes the start script, so columns are selected until vast.ai fails to honour that."""
        fetch_pages = partial(self._fetch_pages, Endpoint.LIST, "/api/v1/instances/", key="instances")
        if self._can_select_columns:
            with contextlib.suppress(InvalidRequestError):
                pages = await fetch_pages(_SELECTED_COLUMNS)
                if not parsing.has_null_column(_get_instance_rows(pages)):
                    return pages
        pages = await fetch_pages(_ALL_COLUMNS)
        self._can_select_columns = False
        return pages

    async def _fetch_pages(self, endpoint: Endpoint, path: str, params: dict[str, str], key: str) -> list[VastResponse]:
        """Return all pages, each of which has a list under `key`."""
        pages: list[VastResponse] = []
        tokens: set[str] = set()
        while len(pages) < _MAX_PAGES:
            page = await self._fetch_page(endpoint, path, params)
            if not (page.is_ok and isinstance(page.body.get(key), list)):
                raise page.build_error(f"`{key}` is missing")
            pages.append(page)
            if not (token := page.body.get("next_token")):
                return pages
            # The type is checked first, because str() of deeply nested JSON raises RecursionError.
            if not isinstance(token, str | int) or str(token) in tokens:
                break
            tokens.add(str(token))
            params = params | {"after_token": str(token)}
        raise ProviderError(f"vast.ai's {endpoint} call has an invalid or repeated next_token, or too many pages")

    async def _fetch_page(self, endpoint: Endpoint, path: str, params: dict[str, str]) -> VastResponse:
        """A 429 is retried, since failing would discard the pages already read."""
        for _ in range(1 + _MAX_PAGE_RETRIES):
            page = await self._api.call_endpoint(endpoint, "GET", path, params=params)
            if page.status != 429:
                break
        return page


def _build_instance_path(instance_id: int) -> str:
    return f"/api/v0/instances/{instance_id}/"


def _get_instance_rows(pages: list[VastResponse]) -> list[object]:
    return [row for page in pages for row in page.body["instances"]]


def _is_instance_missing(response: VastResponse) -> bool:
    """A 404 alone is not enough: an invalid key and an expired session get one too."""
    is_not_found = response.status == 404 and response.has_error_code("not_found")
    return is_not_found or response.has_error_code("no_such_instance")


def _add_charges(earlier: Charge, later: Charge) -> Charge:
    gpu, disk, traffic = earlier.gpu + later.gpu, earlier.disk + later.disk, earlier.traffic + later.traffic
    label = earlier.label or later.label
    return replace(earlier, label=label, gpu=gpu, disk=disk, traffic=traffic, ended_at=later.ended_at)
