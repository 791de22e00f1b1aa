"""The Telegram chat."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from vastfleet.common.errors import InvalidInputError
from vastfleet.config.settings.section import Section, SecureUrl

TOKEN_VARIABLE = "VASTFLEET_TELEGRAM_TOKEN"


def _validate_token(token: SecretStr) -> SecretStr:
    """The error never quotes the token."""
    text = token.get_secret_value().strip()
    if text and not re.fullmatch(r"\d+:[\w-]{8,}", text, re.ASCII):
        raise ValueError("write the token from @BotFather, which is digits, a colon and a key")
    return SecretStr(text)


def _validate_user_ids(user_ids: list[int]) -> list[int]:
    if invalid_ids := [user_id for user_id in user_ids if not 1 < user_id < 2**53]:
        raise ValueError(f"{invalid_ids[0]} is not a user's id; groups and channels are not supported")
    return list(dict.fromkeys(user_ids))


class TelegramSettings(Section):
    token: Annotated[SecretStr, AfterValidator(_validate_token)] = SecretStr("")
    """The bot's token. Or VASTFLEET_TELEGRAM_TOKEN. Empty means no chat."""
    user_ids: Annotated[list[int], AfterValidator(_validate_user_ids)] = Field(default_factory=list, max_length=20)
    """The numeric ids of the users who may chat. Each can approve proposals."""
    url: SecureUrl = "https://api.telegram.org"
    """The Bot API server."""

    def get_token(self, environment: Mapping[str, str]) -> str:
        """Return an empty string if the chat is not configured."""
        try:
            token = _validate_token(SecretStr(environment.get(TOKEN_VARIABLE, ""))) or self.token
        except ValueError as error:
            raise InvalidInputError(f"{TOKEN_VARIABLE}: {error}") from None
        if self.user_ids and not token:
            raise InvalidInputError(f"telegram.user_ids is set without a token; set {TOKEN_VARIABLE} or telegram.token")
        return token.get_secret_value()
