"""Parses and overrides settings. Each error names the key and its correction."""

import difflib
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from vastfleet.common.errors import SettingsError
from vastfleet.common.units import format_exact_duration
from vastfleet.common.validation import describe_validation_error
from vastfleet.config.settings import Settings

MAX_REPORTED_ERRORS = 10  # the search for a key's correction is slow

# The settings that can change while the fleet runs, and the section of each.
LIVE_SETTINGS = {
    "pilot": "fleet",
    "target_proofs_hr": "demand",
    "max_wait": "demand",
    "max_spend_per_hour": "limits",
    "max_spend_per_day": "limits",
    "max_spend_per_month": "limits",
    "max_instances": "limits",
    "max_cost_per_proof": "limits",
    "gpu_names": "workload",
    "countries": "workload",
}


def parse_settings(document: Mapping[str, Any]) -> Settings:
    try:
        # With the required sections present, the message names the missing key instead.
        return Settings.model_validate({"limits": {}, "demand": {}, **document})
    except ValidationError as error:
        errors = [_describe_error(each) for each in error.errors()[:MAX_REPORTED_ERRORS]]
        if omitted_count := error.error_count() - len(errors):
            errors.append(("settings", f"{omitted_count} more errors are not shown"))
        raise SettingsError(errors) from None


def apply_overrides(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    document = settings.model_dump(exclude_unset=True)
    for key, value in overrides.items():
        validate_live_key(key)
        document.setdefault(LIVE_SETTINGS[key], {})[key] = value
    return parse_settings(document)


def validate_live_key(key: str) -> None:
    if key not in LIVE_SETTINGS:
        closest_key, live_keys = _find_closest_key(key, list(LIVE_SETTINGS)), ", ".join(LIVE_SETTINGS)
        raise SettingsError([(key[:80], f"not a live setting; did you mean {closest_key}? Those are {live_keys}")])


def get_live_values(settings: Settings) -> dict[str, Any]:
    document = settings.model_dump(mode="json", include=set(LIVE_SETTINGS.values()))
    return {key: document[section][key] for key, section in LIVE_SETTINGS.items()}


def format_live_value(settings: Settings, key: str) -> str:
    validate_live_key(key)
    match value := getattr(getattr(settings, LIVE_SETTINGS[key]), key):
        case None:
            return "no limit"
        case tuple():
            return ", ".join(value) or "any"
        case float() if key == "max_wait":
            return format_exact_duration(value)
    return str(value).removesuffix(".0")


def list_keys(model: type[BaseModel] = Settings, prefix: str = "") -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(prefix + name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += list_keys(field.annotation, f"{prefix}{name}.")
    return keys


def _find_closest_key(key: str, known_keys: list[str]) -> str:
    name = key.lower().replace("-", "_")[:80]
    same_name_keys = [other for other in known_keys if other.rpartition(".")[2] == name.rpartition(".")[2]]
    return difflib.get_close_matches(name, same_name_keys or known_keys, n=1, cutoff=0)[0]


def _suggest_key(key: str, value: object) -> str:
    """An unknown table is most likely a misspelt section, even if a setting has its name."""
    is_section = isinstance(value, dict) and "." not in key
    return _find_closest_key(key, list(Settings.model_fields) if is_section else list_keys())


def _describe_error(error: ErrorDetails) -> tuple[str, str]:
    key = ".".join(map(str, error["loc"]))[:120]
    match error["type"]:
        case "extra_forbidden":
            return key, f"unknown setting; did you mean {_suggest_key(key, error['input'])}?"
        case "missing":
            section, _, name = key.rpartition(".")
            return key, f"required; add `{name} = ...` under [{section}]"
        case "model_type":
            return key, f"must be a section; write [{key}] on a line of its own, with its settings below"
    return key or "settings", describe_validation_error(error)
