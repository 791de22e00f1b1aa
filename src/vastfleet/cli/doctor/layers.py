"""Validates Curio's layers against the fleet's requirements."""

import contextlib
import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.text import to_single_line
from vastfleet.common.units import parse_duration
from vastfleet.config.settings import Settings
from vastfleet.relay.curio_layer import render_layer

_PROVING_FLAGS = ("EnablePoRepProof", "EnableUpdateProve", "EnableProofShare")
_FORBIDDEN_FLAGS = ("EnableWindowPost", "EnableWinningPost", "EnableRemoteProofs")
_CURIO_DEFAULTS = {"MaxPending": 10, "ProveTimeout": "30m"}
_KEYS_BY_SECTION = {
    "subsystems": (*_PROVING_FLAGS, *_FORBIDDEN_FLAGS),
    "cuzk": ("Address", *_CURIO_DEFAULTS),
}


def merge_layers(texts: Mapping[str, str]) -> dict[str, Any]:
    """As in Curio, later layers override earlier ones and keys ignore case. `texts` is keyed by title."""
    values: dict[str, Any] = dict(_CURIO_DEFAULTS)
    for title, text in texts.items():
        try:
            for section, table in tomllib.loads(text.removeprefix("\N{BYTE ORDER MARK}")).items():
                if keys := {key.lower(): key for key in _KEYS_BY_SECTION.get(section.lower(), ())}:
                    values |= {keys[name.lower()]: value for name, value in table.items() if name.lower() in keys}
        except tomllib.TOMLDecodeError as error:  # its message may quote a secret
            position = f"line {error.lineno}, column {error.colno}"
            raise InvalidInputError(f"{title} is not a Curio layer: invalid TOML at {position}") from None
        except AttributeError, RecursionError:
            raise InvalidInputError(f"{title} is not a Curio layer: expected tables such as [Cuzk]") from None
    return values


def is_market_layer(values: dict[str, Any], settings: Settings) -> bool:
    """Return whether `values` must match the output of `curio-layer --market`."""
    return settings.workload.mode == "relay" and values.get("EnableProofShare") is True


def find_layer_errors(values: dict[str, Any], settings: Settings) -> Iterator[str]:
    """Errors quote only the checked keys, because layers hold secrets."""
    is_market = is_market_layer(values, settings)
    expected = tomllib.loads(render_layer(settings, market=is_market))["Cuzk"]
    is_node = settings.workload.mode == "node"
    address = f"127.0.0.1:{settings.workload.cuzk_port}" if is_node else expected["Address"]
    if (actual := str(values.get("Address", "")).replace("localhost", "127.0.0.1")) != address:
        yield f'[Cuzk] Address is "{to_single_line(actual, 60)}", not "{address}"'
    if not any(values.get(flag) is True for flag in _PROVING_FLAGS):
        yield f"none of {', '.join(_PROVING_FLAGS)} is on"
    yield from (f"{flag} is on" for flag in _FORBIDDEN_FLAGS if values.get(flag) is True)
    for key in () if is_node else _CURIO_DEFAULTS:
        if _to_number(values[key]) < _to_number(expected[key]):
            yield f"{key} is {to_single_line(str(values[key]), 20)}, under the {expected[key]} that the fleet needs"
    if is_market and (max_pending := _to_number(values["MaxPending"])) > expected["MaxPending"]:
        yield f"MaxPending is {max_pending}, over the {expected['MaxPending']} that meets the Snark market's deadline"


def _to_number(value: object) -> float:
    with contextlib.suppress(ValueError):
        return value if isinstance(value, int) else parse_duration(str(value))
    return 0
