"""The request ids that Curio sends to cuzk."""

import re
from collections.abc import Iterator, Mapping

_MARKET_REQUEST = re.compile(r"ps-(?:porep|snap)-\d+-\d+-(\d+)")


def build_market_key(task_id: int | str) -> str:
    return f"ps-{task_id}"


def build_deadline_key(request_id: str) -> str:
    """A Snark market request id ends with its task id, which is the only part that the database holds."""
    match = _MARKET_REQUEST.fullmatch(request_id)
    return build_market_key(match[1]) if match else request_id


class DeadlineMap(Mapping[str, float]):
    """Deadlines that are stored by `build_deadline_key` and looked up by request id."""

    def __init__(self, deadlines: Mapping[str, float]) -> None:
        self._deadlines = deadlines

    def __getitem__(self, request_id: str) -> float:
        return self._deadlines[build_deadline_key(request_id)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._deadlines)

    def __len__(self) -> int:
        return len(self._deadlines)
