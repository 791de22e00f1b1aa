"""Words pydantic's validation errors for the operator."""

from collections.abc import Mapping
from typing import Any

_REQUIREMENTS = {
    "greater_than_equal": "at least {ge:,.12g}",
    "greater_than": "above {gt:,.12g}",
    "less_than_equal": "at most {le:,.12g}",
    "less_than": "below {lt:,.12g}",
    "literal_error": "{expected}",
    "enum": "{expected}",
    "finite_number": "a finite number",
    "float_parsing": "a number",
    "float_type": "a number",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "int_from_float": "a whole number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "list_type": "a list",
    "tuple_type": "a list",
}


def describe_validation_error(error: Mapping[str, Any]) -> str:
    """`error` is an item of `ValidationError.errors()`. Its input is omitted, since it may be a secret."""
    if requirement := _REQUIREMENTS.get(error["type"]):
        return f"must be {requirement.format_map(error.get('ctx', {}))}"
    return str(error["msg"]).removeprefix("Value error, ")
