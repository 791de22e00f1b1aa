"""Interprets vast.ai's responses, including whether a failed call certainly had no effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from vastfleet.common.redact import redact_secrets
from vastfleet.common.text import to_single_line
from vastfleet.domain.provider import (
    InvalidRequestError,
    KeyRejectedError,
    ProviderError,
    ProviderRejectedError,
    QuotaExceededError,
    RateLimitedError,
)
from vastfleet.providers.vast.fields import parse_number
from vastfleet.providers.vast.parsing import Row
from vastfleet.providers.vast.rate_limit import Endpoint

_ERROR_KEYS = ("error", "msg", "message", "detail")


@dataclass(frozen=True, slots=True)
class VastResponse:
    endpoint: Endpoint
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: Row = field(repr=False)  # empty unless the response is a JSON object or array
    secrets: Sequence[str] = field(repr=False)

    @property
    def is_ok(self) -> bool:
        """No failure is reported. This suffices for a read, whose caller also checks for its data."""
        return self.status == 200 and not self.reports_failure

    @property
    def reports_failure(self) -> bool:
        return self.body.get("success", True) is not True or bool(self.body.get("error"))

    @property
    def is_confirmed(self) -> bool:
        """vast.ai explicitly reports success."""
        return self.status == 200 and self.body.get("success") is True

    @property
    def is_client_error(self) -> bool:
        return 400 <= self.status < 500

    @property
    def is_quota_exceeded(self) -> bool:
        return self.has_error_code("search_quota_exceeded")

    @property
    def retry_after(self) -> float | None:
        return parse_number(self.body.get("retry_after")) or parse_number(self.headers.get("retry-after"))

    def has_error_code(self, code: str) -> bool:
        return self.status < 500 and self.body.get("error") == code

    def has_error_text(self, text: str) -> bool:
        return text in self._get_error_text()

    def format_message(self, default_reason: str = "") -> str:
        # Only strings, because str() of deeply nested JSON raises RecursionError.
        api_keys = [key for name in ("instance_api_key", "api_key") if isinstance(key := self.body.get(name), str)]
        # Redact first: truncation could leave part of a secret, which would no longer match.
        reason = to_single_line(redact_secrets(self._get_error_text(), [*self.secrets, *api_keys]), 300)
        reason = reason or default_reason or "no reason given"
        return f"vast.ai responded to the {self.endpoint} call with HTTP {self.status}: {reason}"

    def build_error(self, default_reason: str = "") -> ProviderError:
        """Classify a failed call. `default_reason` describes a response that reports no failure but lacks data."""
        message = self.format_message(default_reason if self.is_ok else "")
        if self.is_quota_exceeded:
            return QuotaExceededError(message)
        if not self.is_client_error:
            return ProviderError(message)
        if self.status == 429:
            return RateLimitedError(message)
        if self.status in (401, 403) or self.has_error_code("auth_error"):
            return KeyRejectedError(f"{message}; check VAST_API_KEY and the key's scopes")
        return InvalidRequestError(message) if self.status in (400, 422) else ProviderRejectedError(message)

    def _get_error_text(self) -> str:
        return ": ".join(part for key in _ERROR_KEYS if isinstance(part := self.body.get(key), str))
