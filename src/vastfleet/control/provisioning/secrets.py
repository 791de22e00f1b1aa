"""The secrets of `node` mode. They pass from the manager's environment to the worker, and are never stored."""

from collections.abc import Mapping

from vastfleet.common.errors import ConflictError, InvalidInputError, UnavailableError
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.control.provisioning.bundle import read_job
from vastfleet.control.state import FleetState
from vastfleet.domain.instance import Instance
from vastfleet.policy import worker_reports


def require_secrets(workload: WorkloadSettings, environment: Mapping[str, str]) -> None:
    if workload.mode != "node":
        return
    if not workload.secrets:
        raise InvalidInputError(
            'workload.secrets: required in mode "node", where every host can read them and all of '
            'Curio\'s database. Name the variables to share, such as ["CURIO_DB_PASSWORD", "FULLNODE_API_INFO"], '
            'or use mode "relay", which shares none.'
        )
    if missing := [name for name in workload.secrets if not environment.get(name)]:
        raise InvalidInputError(f"workload.secrets: {', '.join(missing)} must be set in the manager's environment")


def get_instance_secrets(instance: Instance, state: FleetState, environment: Mapping[str, str]) -> dict[str, str]:
    """Return the secrets listed both at launch and now, so that a change of mode exposes none to older instances."""
    workload, bundle = state.settings.workload, state.store.get_bundle(instance.release.worker_sha256)
    listed_at_launch = read_job(bundle).get("secrets", ()) if bundle and workload.mode == "node" else ()
    names = [name for name in workload.secrets if name in listed_at_launch]
    if not names:
        raise ConflictError('secrets are sent only to an instance that was launched in mode "node"')
    if worker_reports.get_next_step(instance) != "run" or worker_reports.get_command(instance) != "run":
        raise ConflictError("secrets are sent only to an instance that has qualified and is due to run")
    if missing := [name for name in names if not environment.get(name)]:
        raise UnavailableError(f"the manager was started without {', '.join(missing)}")
    return {name: environment[name] for name in names}
