"""Each setting's default and description, read from the models, for `init` and the manual."""

import json
from typing import Any, Literal, NamedTuple, cast, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from vastfleet.common.units import format_exact_duration
from vastfleet.config.settings import Settings


class SettingInfo(NamedTuple):
    description: str
    default: Any  # as the file would hold it, or None
    is_required: bool
    choices: tuple[str, ...]


def describe_settings() -> dict[str, SettingInfo]:
    """Return every setting by dotted key, such as "limits.max_instances", in declaration order."""
    descriptions = {}
    for section, section_field in Settings.model_fields.items():
        model = cast(type[BaseModel], section_field.annotation)
        defaults = model.model_construct().model_dump(mode="json")
        for name, field in model.model_fields.items():
            descriptions[f"{section}.{name}"] = _describe_field(field, defaults.get(name))
    return descriptions


def format_toml(value: object) -> str:
    """JSON strings, numbers and lists are also valid TOML."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, ensure_ascii=False)


def _describe_field(field: FieldInfo, default: object) -> SettingInfo:
    if isinstance(default, str) and isinstance(field.default, int | float):
        default = format_exact_duration(field.default)
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return SettingInfo(" ".join((field.description or "").split()), default, field.is_required(), choices)
