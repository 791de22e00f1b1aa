"""Builds the provider's create request. The only secrets in its environment are the instance's own token and key."""

import base64
import zlib

from vastfleet.config.identity import FleetIdentity
from vastfleet.config.settings import Settings
from vastfleet.control.provisioning.bundle import LISTENER_SOURCE, START_SCRIPT
from vastfleet.control.provisioning.certificates import derive_credentials
from vastfleet.domain.instance import Instance
from vastfleet.domain.provider import CreateRequest, derive_worker_port

MAX_VALUE_LENGTH = 240  # vast.ai documents a limit of 256 for `env`, without saying what it applies to


def build_create_request(
    instance: Instance, settings: Settings, identity: FleetIdentity, image_login: str | None
) -> CreateRequest:
    public_url = settings.server.public_url
    return CreateRequest(
        offer_id=instance.offer.id,
        label=identity.build_label(settings.fleet.name, instance.launch_id),
        image=instance.release.image,
        disk_gb=instance.disk_gb,
        bid=instance.gpu_dph if instance.is_bid else None,
        ssh=settings.workload.ssh,
        mapped_ports=() if public_url else (derive_worker_port(instance.launch_id),),
        image_login=image_login,
        script=START_SCRIPT,
        env={
            **({"VASTFLEET_URL": public_url} if public_url else build_listener_env(identity, instance.launch_id)),
            "VASTFLEET_WORKER_TOKEN": identity.create_token(instance.launch_id),
            "VASTFLEET_WORKER_SHA256": instance.release.worker_sha256,
            "VASTFLEET_VAST_URL": settings.vast.url,
            "VASTFLEET_ABANDONED_S": f"{settings.timeouts.abandoned:.15g}",
        },
    )


def build_listener_env(identity: FleetIdentity, launch_id: str) -> dict[str, str]:
    """Return the variables that make a worker wait for the manager's connections. worker/listener.py reads them."""
    credentials = derive_credentials(identity, launch_id, "instance")
    return {
        "VASTFLEET_URL": "https://manager.invalid",
        "VASTFLEET_LISTEN": f"0.0.0.0:{derive_worker_port(launch_id)}",
        **_split_value("VASTFLEET_LISTENER_PY", zlib.compress(LISTENER_SOURCE)),
        **_split_value("VASTFLEET_TLS_KEY", credentials.key),
        **_split_value("VASTFLEET_TLS_CERT", credentials.certificate),
        **_split_value("VASTFLEET_TLS_MANAGER", derive_credentials(identity, launch_id, "manager").certificate),
    }


def _split_value(name: str, value: bytes) -> dict[str, str]:
    text = base64.b64encode(value).decode()
    offsets = range(0, len(text), MAX_VALUE_LENGTH)
    return {f"{name}_{index:02}": text[offset : offset + MAX_VALUE_LENGTH] for index, offset in enumerate(offsets)}
