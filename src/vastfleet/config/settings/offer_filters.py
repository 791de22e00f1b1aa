"""The field types of the offer filters, which accept a list or comma-separated text."""

import re
from functools import cache
from typing import Annotated
lazy from importlib.resources import files

from pydantic import AfterValidator, BeforeValidator, Field

MAX_GPU_NAME_WORDS = 5
_EU = "AT BE BG CY CZ DE DK EE ES FI FR GR HR HU IE IT LT LU LV MT NL PL PT RO SE SI SK"
_COUNTRIES_BY_REGION = {"eu": _EU, "europe": f"{_EU} AL BA CH GB IS LI MD ME MK NO RS UA", "north america": "CA MX US"}
_COUNTRY_ALIASES = {"uk": "GB", "united kingdom": "GB", "usa": "US"}


def _split_items(value: object) -> object:
    """Parse "any" as the empty list, since an empty live value restores the settings file's value."""
    if not isinstance(value, str):
        return value
    items = [item.strip("[]\"' \t") for item in value.split(",")]  # also the settings file's list syntax
    return [] if value.strip().lower() == "any" else [item for item in items if item.strip()]


def _expand_regions(items: object) -> object:
    if not isinstance(items, list | tuple):
        return items
    regions = ((item, _COUNTRIES_BY_REGION.get(str(item).strip().lower())) for item in items)
    return [code for item, codes in regions for code in (codes.split() if codes else [item])]


def _remove_duplicates(items: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


@cache
def _index_country_codes() -> dict[str, str]:
    """Map each code and English name, in lower case, to the code."""
    lines = files("tzdata").joinpath("zoneinfo/iso3166.tab").read_text("utf-8").splitlines()
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    return {key.lower(): code for code, name in rows for key in (code, name)} | _COUNTRY_ALIASES


def _validate_country(text: str) -> str:
    if (code := _index_country_codes().get(text.strip().lower())) is None:
        raise ValueError(
            f'{text[:20]!r} is not a country; write an ISO 3166 two-letter code, such as "US", "DE" or "GB", '
            'or "EU", "Europe" or "North America"'
        )
    return code


def _validate_gpu_name(name: str) -> str:
    words = name.replace("_", " ").split()  # vast.ai's CLI writes a space as an underscore
    if not 0 < len(words) <= MAX_GPU_NAME_WORDS:
        raise ValueError('write one GPU model as vast.ai lists it, such as "RTX 4090"')
    return re.sub(r"(?i)^(?:RTX ?)?([2-5]0[5-9]0)\b", r"RTX \1", " ".join(words))


_ITEM_LIST = Field(max_length=300), BeforeValidator(_split_items), AfterValidator(_remove_duplicates)
Countries = Annotated[
    tuple[Annotated[str, AfterValidator(_validate_country)], ...], BeforeValidator(_expand_regions), *_ITEM_LIST
]
GpuNames = Annotated[tuple[Annotated[str, AfterValidator(_validate_gpu_name)], ...], *_ITEM_LIST]
