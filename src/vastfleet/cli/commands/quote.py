"""`vastfleet quote`."""

from pathlib import Path
from typing import Annotated

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath, print_result
from vastfleet.common.amounts import parse_proof_count
lazy from vastfleet.cli.quote import print_quote_report, quote_market

app = typer.Typer()

ProofCount = Annotated[
    int, typer.Option("--proofs", parser=parse_proof_count, metavar="COUNT", help="Priced as PoReps; a Snap is 1.6.")
]
Deadline = Annotated[str, typer.Option("--by", metavar="WHEN", help="A duration, or a date or time local to `serve`.")]


@app.command("quote")
def quote_proofs(
    proof_count: ProofCount,
    deadline: Deadline,
    market: Annotated[
        Path | None, typer.Option("--market", help="A saved search, instead of vast.ai's offers.")
    ] = None,
    config_path: ConfigPath = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Price a number of proofs by a deadline. It needs no running fleet, and rents nothing."""
    has_settings = config_path != DEFAULT_CONFIG or config_path.exists()
    report = quote_market(config_path if has_settings else None, market, proof_count, deadline)
    print_result(report, as_json, print_quote_report)
