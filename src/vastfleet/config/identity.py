"""The labels and tokens that identify a fleet's instances and workers, even without its database."""

import hmac
import re
from dataclasses import dataclass, field

_LABEL = re.compile(r"[^:]+:(?P<fleet_id>[0-9a-f]+):(?P<launch_id>[0-9a-f-]{1,36})")


@dataclass(frozen=True, slots=True)
class FleetIdentity:
    fleet_id: str
    secret: str = field(repr=False)

    def build_label(self, fleet_name: str, launch_id: str) -> str:
        return f"{fleet_name}:{self.fleet_id}:{launch_id}"

    def parse_label(self, label: str) -> str | None:
        """Return the launch id if `label` has this fleet's id. The name is ignored, so a fleet can be renamed."""
        match = _LABEL.fullmatch(label)
        return match["launch_id"] if match and match["fleet_id"] == self.fleet_id else None

    def create_token(self, launch_id: str) -> str:
        return f"{launch_id}.{hmac.digest(self.secret.encode(), launch_id.encode(), 'sha256').hex()}"

    def verify_token(self, token: str) -> str | None:
        """Return the launch id of a worker's `token`, or None if its signature is invalid."""
        launch_id = token.partition(".")[0]
        return launch_id if hmac.compare_digest(self.create_token(launch_id).encode(), token.encode()) else None


def has_fleet_name(label: str, fleet_name: str) -> bool:
    return label.startswith(f"{fleet_name}:")
