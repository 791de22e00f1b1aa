"""Validates the settings that a launch needs."""

import re

from vastfleet.common.errors import InvalidInputError
from vastfleet.config.settings import Settings
from vastfleet.server.image_registry import check_login


def require_launch_settings(settings: Settings) -> None:
    if not settings.workload.image:
        raise InvalidInputError("workload.image: required; set it to the container image that instances run")
    if not re.fullmatch(r"[A-Za-z0-9\[][A-Za-z0-9_.:@/\[\]-]*", settings.workload.image):
        # Otherwise each instance would bill until its pull failed.
        raise InvalidInputError('workload.image: write a name like "example.com/prover:1.0", in ASCII with no spaces')
    for name in ("prepare", "benchmark", "run", "tunnel"):
        if "\N{NO-BREAK SPACE}" in getattr(settings.workload, name):
            raise InvalidInputError(f"workload.{name}: a shell does not split at its no-break space; retype the spaces")
    check_login(settings.workload.image)
