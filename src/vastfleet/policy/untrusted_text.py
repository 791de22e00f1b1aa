"""Removes from a host's text whatever could mislead the operator who reads it in an alert or a chat."""

import re
import unicodedata

from vastfleet.config.settings.parse import list_keys

# A word with a scheme, a mention, a domain name or an IPv4 address. Chat clients turn each into a link.
_LINK = re.compile(r"(?<!\S)\S*(?:://|@\w|\w[.\u3002][^\W\d_]{2}|\d\.\d+\.\d+\.\d)\S*")
_LABEL = re.compile(r"\[[^\[\]]*(?:operator|agent|vastfleet|system)[^\[\]]*\]|[\[\]]", re.IGNORECASE)
_SAFE_NAMES = frozenset({"vast.ai", "vastfleet.toml", *list_keys()})


def remove_links_and_labels(text: str) -> str:
    """A label is a bracketed author, such as "[operator, 1h ago]"."""
    normalized = "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
    return _LINK.sub(_replace_link, _LABEL.sub("", normalized))


def _replace_link(match: re.Match[str]) -> str:
    name = match[0].lower().strip("`'\"*().,:;").removesuffix("'s")
    return match[0] if name in _SAFE_NAMES else "(link removed)"
