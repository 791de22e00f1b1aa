from enum import StrEnum


class Phase(StrEnum):
    BOOTING = "booting"
    PARAMS = "params"
    WARM_UP = "warm_up"
    BENCHMARK = "benchmark"
    RUNNING = "running"  # ready to prove, busy or not
    DEAD = "dead"  # crashed: unresponsive, and billed as if running
    STOPPED = "stopped"
    QUEUED = "queued"  # a start was requested while another renter has the GPU
    OUTBID = "outbid"
    RESTARTING = "restarting"
    DESTROYED = "destroyed"


CONTAINER_UP = frozenset({Phase.PARAMS, Phase.WARM_UP, Phase.BENCHMARK, Phase.RUNNING})
GPU_BILLED = CONTAINER_UP | {Phase.DEAD, Phase.RESTARTING}
HOLDS_GPU = GPU_BILLED | {Phase.BOOTING}
