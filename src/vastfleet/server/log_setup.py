"""Logging for a long-running command, as text or JSON lines, with secrets redacted."""

import contextlib
import errno
import json
import logging
import math
import os
import re
import sys
import time
import traceback
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from vastfleet.common.errors import InvalidInputError
from vastfleet.common.redact import MIN_DISTINCTIVE_LENGTH, REDACTED, redact_secrets, split_url
from vastfleet.common.text import strip_unprintable
from vastfleet.config.directory import ConfigDirectory
from vastfleet.domain.events import Event
from vastfleet.notify.channels import get_channel_urls
from vastfleet.notify.watchdog import get_watchdog_url
from vastfleet.providers.vast.key import find_api_key

REPETITION_INTERVAL_S = 60
_LISTENER_LOGGERS = ("uvicorn.error", "vastfleet.web.connections")
_NO_DESCRIPTORS_TEXT = os.strerror(errno.EMFILE)
_SECRET_NAME_PATTERN = re.compile(r"KEY$|TOKEN$|SECRET$|PASSWORD$|LOGIN$|API_INFO$")
_SECRET_PATTERN = re.compile(
    r"""
      (://[^\s/:@]{0,100}:) [^\s/]{1,500} (?=@)                # a URL's password
    | (\b(?:api_key|password|token)=) [^\s&'"]+
    | (\bBearer\ ) [\w.~+/=-]{8,}
    | (\b[0-9a-f-]{36}\.) [0-9a-f]{64}\b                       # a worker's token
    """,
    re.VERBOSE | re.IGNORECASE,
)
# A host name or the program's name, which other log lines need.
_PUBLIC_URL_PART_PATTERN = re.compile(r"vastfleet|localhost|[\d.]+\.\d+|[a-z0-9.-]+\.[a-z]{2,6}")


def start_logging(config: ConfigDirectory) -> None:
    settings = config.settings.log
    is_json = settings.format == "json" or (settings.format == "auto" and not sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if is_json else TextFormatter())
    handler.addFilter(RepetitionFilter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("vastfleet").setLevel(settings.level.upper())
    logging.setLogRecordFactory(_create_record_factory(set(_collect_secrets(config))))


class RepetitionFilter(logging.Filter):
    """Passes a warning that any client can cause, or an error from exhausted descriptors, once a minute."""

    def __init__(self) -> None:
        super().__init__()
        self._logged_at: dict[tuple[str, int], float] = {}  # by the location of the logging call

    def filter(self, record: logging.LogRecord) -> bool:
        is_from_client = record.name in _LISTENER_LOGGERS and not record.exc_info
        if not is_from_client and _NO_DESCRIPTORS_TEXT not in f"{record.getMessage()}{record.exc_text}":
            return True
        location, now = (record.pathname, record.lineno), time.monotonic()
        if now - self._logged_at.get(location, -math.inf) < REPETITION_INTERVAL_S:
            return False
        self._logged_at[location] = now
        return True


class TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")

    def format(self, record: logging.LogRecord) -> str:
        """Indent continuation lines, so that a host's text cannot forge a record."""
        return strip_unprintable(super().format(record)).replace("\n", "\n    ")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "exception": record.exc_text,
        }
        if isinstance(event := getattr(record, "event", None), Event):
            line |= {"event": event.kind, "actor": event.actor, "uuid": event.launch_id}
            line |= {"alert": event.data.get("key") if event.kind.startswith("alert") else None}
        return json.dumps({name: value for name, value in line.items() if value is not None})


def _create_record_factory(secrets: Collection[str]) -> type[logging.LogRecord]:
    """Redacting in the record covers every handler, including the dashboard's log page."""

    @lru_cache(maxsize=1)  # each filter and handler asks for the message
    def redact_text(text: str) -> str:
        return _SECRET_PATTERN.sub(rf"\1\2\3\4{REDACTED}", redact_secrets(text, secrets))

    class RedactingLogRecord(logging.LogRecord):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            if self.exc_info:
                self.exc_text = redact_text(_format_exception(self.exc_info[1]))

        def getMessage(self) -> str:  # noqa: N802
            return redact_text(super().getMessage())

    return RedactingLogRecord


def _format_exception(error: BaseException | None) -> str:
    try:
        return "".join(traceback.format_exception(error)).rstrip()
    except (OSError, ImportError) as format_error:  # `traceback` imports lazily, which takes a file descriptor
        return f"{error!r} (no traceback: {format_error})"


def _collect_secrets(config: ConfigDirectory) -> Iterator[str]:
    settings = config.settings
    yield from filter(None, (find_api_key(), config.ensure_token()))
    with contextlib.suppress(InvalidInputError):  # the relay needs no identity or watchdog, and `serve` reports errors
        if identity := config.read_identity():
            yield identity.secret
    urls = list(get_channel_urls(settings.alerts, os.environ))
    with contextlib.suppress(InvalidInputError):
        urls.append(get_watchdog_url(settings.alerts, os.environ))
    url_parts = [part for url in urls for part in split_url(url) if not _PUBLIC_URL_PART_PATTERN.fullmatch(part)]
    names = [name for name in os.environ if _SECRET_NAME_PATTERN.search(name) or name in settings.workload.secrets]
    values = [*url_parts, settings.telegram.token.get_secret_value(), *(os.environ[name].strip() for name in names)]
    yield from (value for value in values if len(value) >= MIN_DISTINCTIVE_LENGTH)
