"""`vastfleet doctor`. No check launches or destroys an instance, or writes to the fleet's database."""

import asyncio
import textwrap
from pathlib import Path
from typing import BinaryIO

from vastfleet.cli.doctor import account, curio, local, monitoring, snap, telegram
from vastfleet.cli.doctor.result import CheckResult
from vastfleet.common.errors import InvalidInputError
from vastfleet.config.directory import ConfigDirectory


async def run_all_checks(config_path: Path, layer: BinaryIO | None) -> list[CheckResult]:
    """The checks run concurrently, so that their timeouts overlap."""
    try:
        config = ConfigDirectory.from_file(config_path)
    except InvalidInputError as error:
        return [CheckResult("settings", "fail", str(error), "docs/settings.md lists every setting.")]
    checks = (
        local.check_settings(config),
        local.check_database(config),
        account.check_account(config),
        local.check_public_url(config),
        curio.check_demand(config.settings),
        curio.check_relay(config),
        snap.check_verifier(config),
        curio.check_layers(config.settings, layer),
        monitoring.check_model(config.settings),
        monitoring.check_channels(config.settings),
        telegram.check_chat(config.settings),
    )
    return [*results for results in await asyncio.gather(*checks)]


def print_checks(results: list[CheckResult]) -> None:
    width = max(len(result.check) for result in results)
    for check, status, detail, remediation in results:
        text = textwrap.indent(f"{detail}\n{remediation}".strip(), " " * (width + 8))
        print(f"{status.replace('fail', 'FAIL'):<4}  {check:<{width}}  {text.lstrip()}")
