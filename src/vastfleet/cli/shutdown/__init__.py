"""`vastfleet shutdown`: through the leader if it responds, and otherwise with a controller in this process."""

import sys

from vastfleet.cli.client import ApiClient, ServerNotRunningError
from vastfleet.cli.shutdown.remote import PAUSED_MESSAGE, ShutdownProgress, request_shutdown
from vastfleet.common.errors import UnavailableError
from vastfleet.config.directory import ConfigDirectory
lazy from vastfleet.cli.shutdown.standalone import shut_down_standalone


def run_shutdown(config: ConfigDirectory, timeout_s: float) -> None:
    progress, pause_status = ShutdownProgress(timeout_s), PAUSED_MESSAGE
    try:
        request_shutdown(ApiClient(config), progress)
    except UnavailableError as error:
        if not isinstance(error, ServerNotRunningError) and config.settings.fleet.database.startswith("sqlite"):
            raise UnavailableError(f"{error}. Stop `serve` and run this again.") from None
        print("`serve` does not respond, so this command shuts the fleet down itself.", file=sys.stderr)
        pause_status = shut_down_standalone(config, progress)
    print("vast.ai lists no instance of this fleet.", pause_status)
