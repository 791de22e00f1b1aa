"""The check of the Snap verifying key, and of the verifier against it."""

from vastfleet.cli.doctor.result import CheckResult
from vastfleet.common.errors import UnavailableError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.relay.server.snap_key import KNOWN_PROOFS, SelfCheckError, SnapKeySource
from vastfleet.relay.server.snap_verifier import FALLBACK_MESSAGE, KEY_REMEDIATION
from vastfleet.server.relay_process import get_spool_directory

CHECK = "Snap verifier"


async def check_verifier(config: ConfigDirectory) -> list[CheckResult]:
    if config.settings.workload.mode != "relay":
        return []
    source = SnapKeySource(config.settings.workload, get_spool_directory(config))
    try:
        await source.load_key(update_cache=False)
    except UnavailableError as error:  # PoRep does not need the key
        return [CheckResult(CHECK, "warn", f"{error} Snap calls wait for it.", KEY_REMEDIATION)]
    except SelfCheckError as error:
        return [CheckResult(CHECK, "fail", str(error), FALLBACK_MESSAGE)]
    if source.file.digest in KNOWN_PROOFS:
        return [CheckResult(CHECK, "ok", "it accepts a mainnet proof with mainnet's key")]
    detail = "the key in workload.params_files is not mainnet's, so the self-check did not run"
    return [CheckResult(CHECK, "warn", detail, "Snap proofs are verified with that key. On mainnet, remove the entry.")]
