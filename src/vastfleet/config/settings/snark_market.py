"""Profit on the Snark market."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from vastfleet.config.settings.section import Amount, Section, Url


class SnarkMarketSettings(Section):
    fil_usd: Annotated[Amount, Field(gt=0)] | None = None
    """Dollars per FIL. If it is set, the market's revenue, profit and break-even ask are reported."""
    hold_while_profitable: bool = False
    """Set Curio's ask to the break-even price, and hold capacity for the market only while it pays."""
    curio_url: Url = ""
    """For `hold_while_profitable`: a Curio web UI, such as `http://10.0.0.5:4701`, that lists and withdraws asks."""
    price_url: Url = "https://mainnet.snass.fsp.sh/v0/proofs/client/current-price"
    """Where the market's price is read."""

    @model_validator(mode="after")
    def _validate_opt_in(self) -> Self:
        if self.hold_while_profitable and not (self.fil_usd and self.curio_url and self.price_url):
            raise ValueError("hold_while_profitable needs fil_usd, curio_url and price_url")
        return self
