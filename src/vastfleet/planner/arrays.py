"""Array types, and a cache for functions with large arguments."""

from collections.abc import Callable
from functools import wraps

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]
type IndexArray = NDArray[np.intp]


def cache_last_result[*Arguments, T](function: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Cache a pure function's last result. Unlike `lru_cache` it hashes nothing, so a long list is cheap."""
    cache: tuple[tuple[*Arguments], T] | None = None

    @wraps(function)
    def call_cached(*arguments: *Arguments) -> T:
        nonlocal cache
        if (entry := cache) is None or entry[0] != arguments:
            entry = cache = arguments, function(*arguments)
        return entry[1]

    return call_cached
