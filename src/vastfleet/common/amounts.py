"""Parses a proof count or a budget as people type it, for the CLI and the dashboard."""

import re

from vastfleet.common.errors import InvalidInputError

MAX_PROOF_COUNT = 100_000_000
WHOLE_NUMBER_PATTERN = r"\d{1,9}|[1-9]\d{0,2}(?:,\d{3}){1,2}"


def parse_proof_count(text: str) -> int:
    match = re.fullmatch(rf"({WHOLE_NUMBER_PATTERN})(k?)", text.strip().lower())
    proof_count = int(match[1].replace(",", "")) * (1000 if match[2] else 1) if match else 0
    if not 1 <= proof_count <= MAX_PROOF_COUNT:
        raise InvalidInputError(f"proofs must be a whole number from 1 to {MAX_PROOF_COUNT:,}, got {text!r}")
    return proof_count


def parse_budget(text: str) -> float:
    if not (match := re.fullmatch(rf"\$?((?:{WHOLE_NUMBER_PATTERN})(?:\.\d+)?)", text.strip())):
        raise InvalidInputError(f"the budget must be an amount of dollars, such as 250, got {text!r}")
    return float(match[1].replace(",", ""))
