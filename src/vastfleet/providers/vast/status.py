"""The meaning of vast.ai's status strings."""

from vastfleet.domain.provider import ContainerStatus, IntendedStatus

INTENDED_STATUSES = {"running": IntendedStatus.RUNNING, "stopped": IntendedStatus.STOPPED}
GPU_BILLING_STATUSES = frozenset({"running", "frozen"})
_DOWN_STATUSES = frozenset({"exited", "stopped", "offline", "unknown", "frozen"})
_HOST_ERRORS = ("OCI runtime create failed", "failed to inject CDI devices")


def parse_container_status(actual_status: str, status_text: str) -> ContainerStatus:
    if actual_status == "running":
        return ContainerStatus.RUNNING
    is_down = actual_status in _DOWN_STATUSES or any(error in status_text for error in _HOST_ERRORS)
    return ContainerStatus.DOWN if is_down else ContainerStatus.PENDING


def is_routine_status_text(status_text: str, image: str) -> bool:
    """Return True if `status_text` reports that `image` has started, and nothing else."""
    return status_text.startswith(f"success, running {image}") and len(status_text.split()) == 3
