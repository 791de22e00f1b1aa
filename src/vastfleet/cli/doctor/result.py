"""The result of one check."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    check: str
    status: Literal["ok", "warn", "fail", "skip"]
    detail: str
    remediation: str = ""
