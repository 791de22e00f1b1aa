"""Removes secrets from text."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import unquote

REDACTED = "[hidden]"
MIN_DISTINCTIVE_LENGTH = 8  # a shorter secret also occurs by chance inside other words


def redact_secrets(text: str, secrets: Iterable[str]) -> str:
    """Replace each of `secrets`, whether it appears verbatim or escaped as in JSON or `repr`."""
    pattern = _build_pattern(frozenset(secrets))
    return re.sub(pattern, REDACTED, text) if pattern else text


@lru_cache(maxsize=8)  # every log record uses the same secrets
def _build_pattern(secrets: frozenset[str]) -> str:
    forms = {form for secret in secrets if secret for form in (secret, json.dumps(secret)[1:-1], repr(secret)[1:-1])}
    patterns = [
        re.escape(form) if len(form) >= MIN_DISTINCTIVE_LENGTH else rf"(?<!\w){re.escape(form)}(?!\w)"
        for form in sorted(forms, key=len, reverse=True)
    ]
    return "|".join(patterns)


def split_url(url: str) -> set[str]:
    """Return `url` and its components after the scheme. Any may be secret: some services put a key in the host."""
    components = re.split(r"[/:@?&=#,]", url.partition("://")[2])
    return {url, *components, *map(unquote, components)} - {""}
