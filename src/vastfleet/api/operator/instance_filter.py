"""The `uuid` query parameter, which takes either id of an instance."""

from vastfleet.common.errors import ActionRejectedError, NotFoundError
from vastfleet.control.state import FleetState
from vastfleet.web.parameters import parse_instance_id


def resolve_launch_id(state: FleetState, instance_id: str | None) -> str | None:
    """Return an unknown id unchanged: as a filter, it matches nothing."""
    try:
        return instance_id and state.get_instance(parse_instance_id(instance_id)).launch_id
    except NotFoundError, ActionRejectedError:
        return instance_id
