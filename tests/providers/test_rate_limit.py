import contextlib
from itertools import pairwise

import pytest

from tests.providers.stub import CREATE_REQUEST, QUERY, Stub, make_rate_limit_response, make_response
from vastfleet.domain.provider import ProviderError, RateLimitedError
from vastfleet.providers.vast.rate_limit import EndpointRateLimiter

SUCCESS = make_response(success=True)


def get_intervals(stub):
    return [later - earlier for earlier, later in pairwise(stub.times)]


async def call_concurrently(stub, *calls):
    async def try_call(name, *args):
        with contextlib.suppress(ProviderError):
            await getattr(stub.client, name)(*args)

    for call in calls:
        stub.clock.create_task(try_call(*call))
    await stub.clock.advance(600)


@pytest.mark.parametrize(
    ("call", "interval"),
    [
        (("create_instance", CREATE_REQUEST), 4.5),
        (("destroy_instance", 7), 3),
        (("get_instance", 7), 2),
        (("list_instances",), 1),
        (("stop_instance", 7), 1),
        (("get_charges", 0, 1), 1),
        (("search_offers", QUERY), 6),
    ],
)
async def test_concurrent_calls_keep_minimum_interval(call, interval):
    stub = Stub(SUCCESS)
    await call_concurrently(stub, *[call] * 4)
    assert get_intervals(stub) == pytest.approx([interval + 0.1] * 3, abs=0.01)


async def test_only_start_and_stop_share_rate_limit():
    stub = Stub(SUCCESS)
    await call_concurrently(
        stub, ("create_instance", CREATE_REQUEST), ("destroy_instance", 1), ("stop_instance", 2), ("start_instance", 3)
    )
    assert stub.times == pytest.approx([0, 0, 0, 1.1], abs=0.01)


async def test_retry_after_delays_queued_calls():
    stub = Stub(SUCCESS, make_rate_limit_response({"Retry-After": "20"}), SUCCESS)
    await call_concurrently(stub, *[("destroy_instance", 7)] * 4)
    assert get_intervals(stub) == pytest.approx([3.1, 20, 3.1], abs=0.01)


async def test_backoff_doubles_up_to_one_minute_and_resets_on_success():
    stub = Stub(*[make_rate_limit_response()] * 4, SUCCESS, make_rate_limit_response(), SUCCESS)
    await call_concurrently(stub, *[("destroy_instance", 7)] * 7)
    assert get_intervals(stub)[:4] == pytest.approx([9.3, 18.6, 37.2, 60], abs=0.01)
    assert get_intervals(stub)[5] == pytest.approx(9.3, abs=0.01)


async def test_long_backoff_fails_calls_immediately():
    stub = Stub(make_rate_limit_response({"Retry-After": "999999"}), SUCCESS)
    for _ in range(2):
        with pytest.raises(RateLimitedError):
            await stub.call("destroy_instance", 7)
    await stub.clock.advance(900)
    await stub.call("destroy_instance", 7)
    assert stub.times == [0, 900]


def test_clock_set_back_does_not_lengthen_wait():
    limiter = EndpointRateLimiter(3)
    limiter.reserve_slot(10_000)
    limiter.start_backoff(10_000, 20)
    assert (limiter.get_remaining_backoff(100), limiter.reserve_slot(100)) == (20, 20)
