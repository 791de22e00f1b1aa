import contextlib
import random

import pytest

from tests.providers.stub import QUERY, Stub, make_response
from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.domain.provider import ProviderError, QuotaExceededError
from vastfleet.providers.vast.quota import SearchQuota
from vastfleet.sim.clock import START_TIME


def drain_quota(quota, now, *, urgent=False, rows=256):
    row_count = 0
    with contextlib.suppress(QuotaExceededError):
        while True:
            row_count += quota.consume_rows(rows, now, urgent=urgent)
    return row_count


async def test_searching_every_minute_lasts_all_day_and_leaves_reserve():
    stub = Stub(make_response(offers=[]))
    for _ in range(24 * 60 - 5):
        await stub.clock.advance(MINUTE - (stub.clock.now() - START_TIME) % MINUTE)
        with contextlib.suppress(QuotaExceededError):
            await stub.call("search_offers", QUERY)
    assert stub.times[0] == MINUTE
    assert {time // HOUR for time in stub.times} == set(range(24))
    assert 15_500 < 256 * len(stub.times) <= 16_000
    for _ in range(15):
        assert await stub.call("search_offers", QUERY, urgent=True) == []


@pytest.mark.parametrize("seed", range(20))
def test_random_searches_never_exceed_quota(seed):
    rng = random.Random(seed)
    now = START_TIME + rng.uniform(0, DAY)
    quota, spent = SearchQuota(now), {}
    for _ in range(2000):
        now += rng.uniform(0, 300)
        urgent = rng.random() < seed / 100
        with contextlib.suppress(QuotaExceededError):
            rows = quota.consume_rows(rng.randint(1, 512), now, urgent=urgent)
            spent[now // DAY] = spent.get(now // DAY, 0) + rows
            assert spent[now // DAY] <= (20_000 if urgent else 16_000)
    assert max(spent.values()) > 15_000


def test_urgent_searches_use_all_rows_and_quota_resets_at_midnight():
    quota = SearchQuota(START_TIME)
    assert drain_quota(quota, START_TIME, urgent=True) == 20_000
    assert drain_quota(quota, START_TIME + DAY - 1) == 0
    assert drain_quota(quota, START_TIME + DAY) == 2048


def test_late_start_assumes_earlier_usage():
    now = START_TIME + DAY - MINUTE
    quota = SearchQuota(now)
    assert drain_quota(quota, now) == 2048
    assert drain_quota(quota, now, urgent=True) == pytest.approx(4000, abs=20)


def test_clock_set_back_neither_refills_nor_blocks_quota():
    quota = SearchQuota(START_TIME + 9 * DAY)
    drain_quota(quota, START_TIME + 9 * DAY)
    assert drain_quota(quota, START_TIME) == 0
    assert drain_quota(quota, START_TIME + HOUR) == 512


async def test_remaining_count_from_headers_is_adopted():
    stub = Stub(make_response(headers={"x-ratelimit-limit": "20000", "x-ratelimit-remaining": "100"}, offers=[]))
    await stub.call("search_offers", QUERY)
    with pytest.raises(QuotaExceededError):
        await stub.call("search_offers", QUERY)
    await stub.call("search_offers", QUERY, urgent=True)
    assert (len(stub.requests), stub.get_request()[3]["limit"]) == (2, 100)


@pytest.mark.parametrize(("limit", "remaining", "searches"), [("20000", "19990", 30), ("10", "0", 8)])
async def test_headers_refund_unused_rows_unless_they_count_requests(limit, remaining, searches):
    stub = Stub(make_response(headers={"x-ratelimit-limit": limit, "x-ratelimit-remaining": remaining}, offers=[]))
    for _ in range(30):
        with contextlib.suppress(QuotaExceededError):
            await stub.call("search_offers", QUERY)
    assert len(stub.requests) == searches


@pytest.mark.parametrize(("retry_after", "reset"), [(None, DAY), (5000, 5000)])
async def test_exceeded_quota_is_not_retried_before_reset(retry_after, reset):
    spent = make_response(429, error="search_quota_exceeded", retry_after=retry_after)
    stub = Stub(spent, make_response(offers=[]))
    for wait in (reset - 1, 1):
        with pytest.raises(QuotaExceededError):
            await stub.call("search_offers", QUERY, urgent=True)
        await stub.clock.advance(wait)
    await stub.call("search_offers", QUERY)
    assert stub.times == [0, reset]


async def test_failed_searches_consume_no_quota():
    stub = Stub(*[make_response(503)] * 100, make_response(offers=[]))
    for _ in range(100):
        with pytest.raises(ProviderError, match="503"):
            await stub.call("search_offers", QUERY, urgent=True)
    assert await stub.call("search_offers", QUERY) == []
