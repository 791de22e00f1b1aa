"""The login for a private image."""

import os
import re

from vastfleet.common.errors import InvalidInputError

LOGIN_VARIABLE = "VASTFLEET_IMAGE_LOGIN"

_LOGIN_PATTERN = re.compile(r"-u +\S+ +-p +\S+ +(?:https://)?(?P<registry>[\w.:\[\]-]+)(?:/\S*)?")
_DOCKER_HUB_HOSTS = ("docker.io", "index.docker.io", "registry-1.docker.io")


def get_image_login() -> str | None:
    return os.environ.get(LOGIN_VARIABLE, "").strip() or None


def check_login(image: str) -> str | None:
    """Return the registry of the login, if one is set. Errors never quote the login, which contains a secret."""
    if not (login := get_image_login()):
        return None
    if not (match := _LOGIN_PATTERN.fullmatch(login)):
        raise InvalidInputError(f"{LOGIN_VARIABLE} must be `-u USER -p TOKEN REGISTRY`, or unset for a public image")
    registry = _get_registry(image)
    if _normalize_host(match["registry"]) != registry:
        raise InvalidInputError(
            f"{LOGIN_VARIABLE} is not for {registry}, the registry of workload.image, so it would be exposed to "
            "hosts needlessly. Correct one of them, or unset it for a public image."
        )
    return registry


def _get_registry(image: str) -> str:
    """Follow Docker's rule for whether the first component of `image` is a host."""
    first, slash, _ = image.partition("/")
    is_host = slash and ("." in first or ":" in first or first == "localhost")
    return _normalize_host(first) if is_host else _DOCKER_HUB_HOSTS[0]


def _normalize_host(host: str) -> str:
    return _DOCKER_HUB_HOSTS[0] if host.lower() in _DOCKER_HUB_HOSTS else host.lower()
