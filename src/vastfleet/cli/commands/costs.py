"""`vastfleet costs`."""

import re
import sys
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

import typer

from vastfleet.cli.options import DEFAULT_CONFIG, AsJson, ConfigPath
from vastfleet.common.errors import InvalidInputError
lazy from vastfleet.cli import render
lazy from vastfleet.cli.client import ApiClient, ServerNotRunningError
lazy from vastfleet.cli.database import open_store
lazy from vastfleet.cli.render_snark_market import print_snark_market
lazy from vastfleet.config.directory import ConfigDirectory
lazy from vastfleet.views.costs import UNATTRIBUTED, CostGrouping, CostReport, build_cost_report
lazy from vastfleet.views.csv_export import format_costs_csv

app = typer.Typer()

# Typer would resolve the lazy CostGrouping at startup.
Grouping = Literal["hour", "day", "month", "instance", "machine", "miner", "kind"]


@app.command("costs")
def show_costs(
    config_path: ConfigPath = DEFAULT_CONFIG,
    by: Annotated[Grouping, typer.Option("--by", case_sensitive=False, help="How to group the rows.")] = "day",
    since: Annotated[
        str | None, typer.Option("--since", metavar="WHEN", help="The first UTC day: 2027-01-04, 2027-01, or 7d.")
    ] = None,
    until: Annotated[str | None, typer.Option("--until", metavar="WHEN", help="The last day or month.")] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Show costs by category, audited against vast.ai's charges."""
    if as_json and as_csv:
        raise InvalidInputError("choose one of --json and --csv")
    report = _fetch_report(config_path, by, since, until)
    if as_json:
        print(report.model_dump_json(indent=2))
    elif as_csv:
        sys.stdout.write(format_costs_csv(report))
    else:
        _print_report(report)
        if report.snark_market:
            print_snark_market(report.snark_market.model_dump())


def _parse_range(since: str | None, until: str | None, now: float) -> tuple[date | None, date | None]:
    today = datetime.fromtimestamp(now, UTC).date()
    return _parse_days("--since", since, today)[0], _parse_days("--until", until, today)[1]


def _parse_days(option: str, text: str | None, today: date) -> tuple[date, date] | tuple[None, None]:
    """Return the first and last day of the period `text`."""
    if text is None:
        return None, None
    text = text.strip().lower()
    try:
        if text in ("today", "yesterday"):
            day = today - timedelta(days=text == "yesterday")
        elif match := re.fullmatch(r"([1-9]\d{0,3}) ?d(?:ays?)?", text):
            day = today - timedelta(days=int(match[1]) - 1)
        elif re.fullmatch(r"\d{4}-\d\d", text):
            day = date.fromisoformat(f"{text}-01")
            return day, (day + timedelta(days=31)).replace(day=1) - timedelta(days=1)
        else:
            day = date.fromisoformat(text)
    except ValueError, OverflowError:
        raise InvalidInputError(f"{option}: write a day (2027-01-04), a month (2027-01) or a day count (7d)") from None
    return day, day


def _fetch_report(config_path: Path, by: CostGrouping, since: str | None, until: str | None) -> CostReport:
    """Query `serve`, or the database if `serve` is not running."""
    config = ConfigDirectory.from_file(config_path)
    client = ApiClient(config)
    try:
        first_day, last_day = _parse_range(since, until, client.get("/api/summary")["now"])  # a demo has its own clock
        return CostReport.model_validate(client.get("/api/costs", by=by, since=first_day, until=last_day))
    except ServerNotRunningError:
        first_day, last_day = _parse_range(since, until, time.time())
        with open_store(config) as store:
            if store is None:
                raise
            print("`serve` is not running, so the report ends at its last ledger entry.", file=sys.stderr)
            return build_cost_report(store, by, first_day, last_day)


def _print_report(report: CostReport) -> None:
    if not report.rows:
        print("Nothing was spent" + (" in those days." if report.since or report.until else " yet."))
        return
    rows = (
        (
            f"{row.key} {row.gpu_name or ''}".strip(),
            f"{row.dollars:,.2f}",
            f"{row.proofs:,.0f}",
            "-" if row.cost_per_proof is None else f"{row.cost_per_proof:.4f}",
            *(f"{dollars:,.2f}" for dollars in row.dollars_by_category.values()),
        )
        for row in (*report.rows, report.total)
    )
    categories = "|".join(f">{name.upper().replace('_', '-')}" for name in report.total.dollars_by_category)
    render.print_table(f"{report.by.upper()}|>$|>PROOFS|>$/PROOF|{categories}", rows)
    print()
    if report.by in ("miner", "kind") and any(row.key == UNATTRIBUTED for row in report.rows):
        print(f"{UNATTRIBUTED}: days on which no proof went through the relay.")
    if report.by == "instance" and any(row.key == UNATTRIBUTED for row in report.rows):
        print(f"{UNATTRIBUTED}: instances destroyed over 35 days ago, and charges for instances with no record.")
    print(_format_audit(report))


def _format_audit(report: CostReport) -> str:
    if not (audit := report.audit):
        return "Not checked against vast.ai's charges; `serve` audits them hourly."
    share = f" ({audit.difference / audit.charged:+.1%})" if audit.charged >= 0.01 else ""
    return (
        f"Checked at {datetime.fromtimestamp(audit.at, UTC):%Y-%m-%d %H:%M} UTC: for recent instances vast.ai charged "
        f"${audit.charged:,.2f} and the ledger had ${audit.recorded:,.2f}{share}. The ledger follows the charges."
    )
