"""How a tool is declared. The model reads its docstring and parameter names.

Parameters are flat, bounded and never optional unions, which several servers mishandle.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, create_model

MAX_TEXT_LENGTH = 300

Id = Annotated[int, Field(ge=1, le=9_999_999_999)]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_LENGTH)]
Hours = Annotated[float, Field(ge=0, le=72)]

_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
_OMITTED_SCHEMA_KEYS = ("title", "minLength", "minimum", "exclusiveMinimum")  # saves tokens; still validated


class ToolResult(NamedTuple):
    summary: str  # never contains text from a host; later requests send it in place of `text`
    detail: str = ""

    @property
    def text(self) -> str:
        return f"{self.summary}\n{self.detail}".strip()


type ToolFunction = Callable[..., Awaitable[ToolResult]]


@dataclass(frozen=True)
class Tool:
    name: str  # models, MCP clients and stored transcripts use it
    function: ToolFunction  # its first parameter is the ToolSession
    is_read_only: bool
    is_advertised: bool  # if False, the prompt omits it, but a model or an MCP client can still call it

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @cached_property
    def arguments(self) -> type[BaseModel]:
        _, *parameters = inspect.signature(self.function).parameters.values()
        fields: dict[str, Any] = {
            each.name: (each.annotation, ... if each.default is each.empty else each.default) for each in parameters
        }
        return create_model(self.name, __config__=_STRICT, **fields)

    @cached_property
    def schema(self) -> dict[str, Any]:
        schema = self.arguments.model_json_schema()
        properties = {name: _shorten_property(name, field) for name, field in schema.get("properties", {}).items()}
        return {"type": "object", "properties": properties, "required": schema.get("required", [])}


def define_tool(name: str, *, is_read_only: bool = False, is_advertised: bool = True) -> Callable[[ToolFunction], Tool]:
    return lambda function: Tool(name, function, is_read_only, is_advertised)


def _shorten_property(name: str, field: Mapping[str, Any]) -> dict[str, Any]:
    if name.endswith("_id"):
        return {"type": field["type"]}
    return {key: value for key, value in field.items() if key not in _OMITTED_SCHEMA_KEYS}
