"""The base class of the models whose field names are public JSON keys."""

from pydantic import BaseModel, ConfigDict


class ResponseModel(BaseModel):
    """Each field's name, or its alias if it has one, is a public JSON key that must not change."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)
