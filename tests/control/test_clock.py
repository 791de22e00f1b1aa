import asyncio

import pytest

from vastfleet.common.system_clock import SystemClock


@pytest.mark.parametrize("loop_iterations", range(4))
async def test_task_cancelled_just_after_wake_event_is_set_stops(loop_iterations):
    wake_event = SystemClock().create_wake_event()

    async def wait_twice():
        for _ in range(2):
            await wake_event.wait(0.5)

    task = asyncio.create_task(wait_twice())
    await asyncio.sleep(0.001)
    wake_event.set()
    for _ in range(loop_iterations):
        await asyncio.sleep(0)
    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
