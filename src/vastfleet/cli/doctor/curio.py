"""Checks of the demand source, the relay and Curio's layers."""

import contextlib
import json
import os
from typing import BinaryIO

from vastfleet.cli.doctor.layers import find_layer_errors, is_market_layer, merge_layers
from vastfleet.cli.doctor.result import CheckResult
from vastfleet.common.errors import InvalidInputError
from vastfleet.config.curio_layers import get_layer_titles
from vastfleet.config.directory import MAX_SETTINGS_LENGTH, ConfigDirectory, build_local_url
from vastfleet.config.settings import Settings
from vastfleet.demand.curio import CurioSource
from vastfleet.demand.curio.connection import build_conninfo, open_transaction
from vastfleet.demand.sources import open_source
from vastfleet.domain.demand import DemandSource, DemandUnknownError
from vastfleet.relay.client import RelayClient
from vastfleet.relay.curio_layer import get_market_warnings

DATABASE_TIMEOUT_S = 10
_REMEDIATIONS = {
    "curio": "The login needs the grant in docs/demand.md.",
    "http": 'demand.url must return JSON such as {"queued": 59}.',
    "prometheus": "Check demand.url and demand.queued_query.",
}


async def check_demand(settings: Settings) -> list[CheckResult]:
    demand = settings.demand
    if demand.source == "relay" and settings.workload.mode == "relay":
        return []
    if demand.source == "fixed":
        remediation = "" if demand.target_proofs_hr else "Nothing is rented until demand.target_proofs_hr is set."
        detail = f"{demand.target_proofs_hr:g} proofs/h, fixed"
        return [CheckResult("demand", "warn" if remediation else "ok", detail, remediation)]
    try:
        return await _read_source("demand", open_source(settings))
    except (DemandUnknownError, InvalidInputError) as error:
        return [CheckResult("demand", "fail", str(error), _REMEDIATIONS.get(demand.source, ""))]


async def check_relay(config: ConfigDirectory) -> list[CheckResult]:
    if config.settings.workload.mode != "relay":
        return []
    try:
        client = RelayClient(build_local_url(config.settings.relay.control), config.read_token() or "none")
        return await _read_source("relay", client)
    except (DemandUnknownError, InvalidInputError, ValueError) as error:  # the relay usually starts after `doctor`
        return [CheckResult("relay", "warn", str(error), "Instances get no work without it; a trial does not need it.")]


async def _read_source(check: str, source: DemandSource) -> list[CheckResult]:
    async with contextlib.aclosing(source):
        reading = await source.read_demand()
    warnings = [CheckResult(check, "warn", condition.message) for condition in reading.alert_conditions]
    if isinstance(source, CurioSource) and source.missing_grants:
        detail = "the login lacks some columns, so demand may include work that the fleet cannot take"
        remediation = "\n".join(["Run this in Curio's database:", *source.missing_grants])
        warnings.append(CheckResult(check, "warn", detail, remediation))
    return [CheckResult(check, "ok", f"{reading.queued} queued, {reading.running} running"), *warnings]


async def check_layers(settings: Settings, file: BinaryIO | None) -> list[CheckResult]:
    """Check the layer in `file`, or else the layers in Curio's database."""
    if settings.workload.mode == "custom":
        return []
    titles = get_layer_titles(settings)
    title = titles[-1]
    content = file.read(MAX_SETTINGS_LENGTH) if file else b""
    try:
        layers = (
            {title: content.decode(json.detect_encoding(content))} if file else await _fetch_layers(settings, titles)
        )
    except UnicodeError:
        return [CheckResult("Curio's layer", "fail", "--layer: not UTF-8 or UTF-16 text")]
    if layers is None:
        remediation = f"Check it with `curio config get {title} | vastfleet doctor --layer -`."
        return [CheckResult("Curio's layer", "skip", "no permission to read layers, which hold secrets", remediation)]
    errors = [] if file else [f"Curio has no layer called {name}" for name in titles if name not in layers]
    try:
        values = merge_layers({name: layers[name] for name in ("base", *titles) if name in layers})
    except InvalidInputError as error:
        return [CheckResult("Curio's layer", "fail", str(error))]
    errors = errors or list(find_layer_errors(values, settings))
    is_market = is_market_layer(values, settings)
    if not errors:
        warnings = [CheckResult("Curio's layer", "warn", text) for text in get_market_warnings(settings) if is_market]
        return warnings or [CheckResult("Curio's layer", "ok", f"{', '.join(titles)} fits the fleet")]
    remediation = f"Correct it with `curio config edit {title}`."
    if settings.workload.mode == "relay":
        command = "vastfleet curio-layer --market" if is_market else "vastfleet curio-layer"
        remediation = f"Run `{command} | curio config set --title {title}`, and restart the relay."
    return [CheckResult("Curio's layer", "fail", "; ".join(errors), remediation)]


async def _fetch_layers(settings: Settings, titles: list[str]) -> dict[str, str] | None:
    """Return None if the login cannot read the layers, as with the recommended grant."""
    if settings.demand.source == "curio":
        with contextlib.suppress(DemandUnknownError, InvalidInputError):
            conninfo = build_conninfo(settings.demand.url, os.environ)
            async with open_transaction(conninfo, DATABASE_TIMEOUT_S) as connection:
                query = "SELECT title, config FROM curio.harmony_config WHERE title = ANY(%s)"
                return dict(await (await connection.execute(query, [["base", *titles]])).fetchall())
    return None
