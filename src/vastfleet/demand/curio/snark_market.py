"""The Snark market's adapter: Curio's tables and web RPC, and the market's public price."""

import os
from collections.abc import Sequence
from functools import partial

import psycopg
from pydantic import BaseModel, PositiveInt, TypeAdapter, ValidationError

from vastfleet.common.units import HOUR
from vastfleet.config.settings import Settings
from vastfleet.demand.curio.connection import build_conninfo, open_transaction, run_transaction
from vastfleet.demand.curio.rpc import AllowedMethod, call_rpc, fetch_content
from vastfleet.domain.demand import DemandUnknownError
from vastfleet.domain.snark_market import EARNINGS_WINDOW, JOB_TIME_LIMIT, Ask, Earnings, MarketReading

TIMEOUT_S = 20
NANO_PER_UNIT = 10**9  # nanoFIL per FIL, and attoFIL per nanoFIL

_STATE_SQL = """
SELECT enabled AND wallet IS NOT NULL, (pprice::numeric / 1e18)::float8, (
    SELECT count(*) FROM curio.proofshare_queue
    WHERE NOT compute_done AND obtained_at > now() - make_interval(secs => %s)
) FROM curio.proofshare_meta
"""

# An amount is a running total of attoFIL, as text. Without an earlier row, only a wallet's first amount is known.
_EARNINGS_SQL = """
SELECT floor(date_part('epoch', at) / 3600)::int, (coalesce(sum(amount), 0) / 1e18)::float8,
       count(*) FILTER (WHERE is_paid), count(*) FILTER (WHERE NOT is_paid)
FROM (
    SELECT created_at AS at, true AS is_paid, payment_cumulative_amount::numeric - coalesce((
        SELECT earlier.payment_cumulative_amount::numeric FROM curio.proofshare_provider_payments earlier
        WHERE earlier.provider_id = payment.provider_id AND earlier.payment_nonce < payment.payment_nonce
        ORDER BY earlier.payment_nonce DESC LIMIT 1
    ), CASE WHEN payment_nonce <= 1 THEN 0 END) AS amount
    FROM curio.proofshare_provider_payments payment WHERE created_at >= to_timestamp(%(since)s)
  UNION ALL
    SELECT obtained_at, false, 0 FROM curio.proofshare_queue WHERE was_pow AND obtained_at >= to_timestamp(%(since)s)
) proofs GROUP BY 1
"""

# The only write to Curio's database. Curio's RPC for the ask also sets `enabled`, which accepts the market's terms.
_SET_ASK_SQL = "UPDATE curio.proofshare_meta SET pprice = %s"


class _PriceResponse(BaseModel):
    price_nfil_base: PositiveInt  # without the service fee


class _WorkAsk(BaseModel):
    id: int
    min_price_nfil: int


class CurioSnarkMarket:
    def __init__(self, settings: Settings) -> None:
        self._conninfo = build_conninfo(settings.demand.url, os.environ)
        self._settings = settings.snark_market

    async def read_market(self, now: float) -> MarketReading:
        return await run_transaction(self._conninfo, TIMEOUT_S, partial(_read_tables, now=now))

    async def fetch_price(self) -> float:
        content = await fetch_content("snark_market.price_url", self._settings.price_url)
        try:
            return _PriceResponse.model_validate_json(content).price_nfil_base / NANO_PER_UNIT
        except ValidationError:
            raise DemandUnknownError("snark_market.price_url did not return a positive price_nfil_base") from None

    async def set_ask(self, price: float) -> None:
        async with open_transaction(self._conninfo, TIMEOUT_S, is_read_only=False) as connection:
            await connection.execute(_SET_ASK_SQL, [str(round(price * NANO_PER_UNIT) * NANO_PER_UNIT)])
            await connection.commit()

    async def list_asks(self) -> Sequence[Ask]:
        result_type = TypeAdapter[list[_WorkAsk] | None](list[_WorkAsk] | None)  # Go encodes an empty list as null
        asks = await call_rpc(self._settings.curio_url, AllowedMethod.LIST_ASKS, result_type)
        return [Ask(ask.id, ask.min_price_nfil / NANO_PER_UNIT) for ask in asks or ()]

    async def withdraw_ask(self, ask_id: int) -> None:
        await call_rpc(self._settings.curio_url, AllowedMethod.WITHDRAW_ASK, TypeAdapter(object), ask_id)


async def _read_tables(connection: psycopg.AsyncConnection, now: float) -> MarketReading:
    rows = await (await connection.execute(_STATE_SQL, [JOB_TIME_LIMIT])).fetchall()
    if len(rows) != 1:
        raise DemandUnknownError(f"Curio's proofshare_meta must have one row, got {len(rows)}")
    [(is_enabled, ask, open_job_count)] = rows
    since = (now - EARNINGS_WINDOW) // HOUR * HOUR
    hours = await (await connection.execute(_EARNINGS_SQL, {"since": since})).fetchall()
    earnings = {hour: Earnings(*values) for hour, *values in hours}
    return MarketReading(is_enabled=is_enabled, ask=ask, open_job_count=open_job_count, earnings_by_hour=earnings)
