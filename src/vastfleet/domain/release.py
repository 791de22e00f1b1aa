"""The image and worker version that an instance runs."""

from typing import NamedTuple


class Release(NamedTuple):
    """A tuple, since it is compared for every instance in the fleet."""

    image: str
    worker_sha256: str  # covers the job's commands too
