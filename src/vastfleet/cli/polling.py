"""Polls a running `serve` for the commands that follow it."""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from vastfleet.common.errors import UnavailableError


def poll_forever(fetch: Callable[[], Any], interval_s: float) -> Iterator[Any]:
    """Only the first `fetch` must succeed, so that polling survives a restart of `serve`."""
    yield fetch()
    was_down = False
    while True:
        time.sleep(interval_s)
        try:
            yield fetch()
            was_down = False
        except UnavailableError as error:
            if not was_down:
                print(f"Retrying: {error}", file=sys.stderr)
            was_down = True
