"""The settings file, and the secrets in the same directory."""

import json
import os
import secrets
import tempfile
import tomllib
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from vastfleet.common.errors import InvalidInputError, SettingsError
from vastfleet.config.identity import FleetIdentity
from vastfleet.config.settings import Settings
from vastfleet.config.settings.parse import parse_settings
from vastfleet.config.settings.section import to_connect_address

MAX_SETTINGS_LENGTH = 256 * 1024


@dataclass(frozen=True)
class ConfigDirectory:
    settings: Settings
    path: Path

    @classmethod
    def from_file(cls, path: Path) -> ConfigDirectory:
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_SETTINGS_LENGTH + 1)
            if len(text) > MAX_SETTINGS_LENGTH:
                raise InvalidInputError(f"{path}: a settings file may be 256 KB at most")
            return cls(parse_settings(tomllib.loads(text)), path.resolve().parent)
        except OSError as error:
            remediation = "Name the settings file with --config, or write one with `vastfleet init`."
            raise InvalidInputError(f"{path}: {error.strerror}. {remediation}") from None
        except UnicodeDecodeError:
            raise InvalidInputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
        except tomllib.TOMLDecodeError as error:
            raise InvalidInputError(f"{path}: not valid TOML: {error}{_get_syntax_hint(error)}") from None
        except RecursionError as error:
            raise InvalidInputError(f"{path}: not valid TOML: {error}") from None
        except SettingsError as error:
            raise InvalidInputError("\n".join(f"{path}: {key}: {message}" for key, message in error.errors)) from None

    @property
    def identity_file(self) -> Path:
        return self.path / f"{self.settings.fleet.name}.identity"

    @property
    def marker_file(self) -> Path:
        return self.path / f"{self.settings.fleet.name}.marker"

    @property
    def token_file(self) -> Path:
        return self.path / f"{self.settings.fleet.name}.token"

    def read_identity(self) -> FleetIdentity | None:
        try:
            saved = json.loads(self.identity_file.read_text())
            return FleetIdentity(saved["fleet_id"], saved["secret"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            message = f"{self.identity_file} cannot be read ({error}); restore it from a backup"
            raise InvalidInputError(message) from None

    def create_identity(self, fleet_id: str | None = None) -> FleetIdentity:
        identity = generate_identity(fleet_id)
        _write_secret(self.identity_file, json.dumps({"fleet_id": identity.fleet_id, "secret": identity.secret}))
        return identity

    def read_token(self) -> str | None:
        token = os.environ.get("VASTFLEET_TOKEN", "").strip() or self._read_token_file()
        if token and not (token.isascii() and token.isprintable()):
            raise InvalidInputError("the operator token may hold only printable ASCII; check VASTFLEET_TOKEN")
        return token

    def ensure_token(self) -> str:
        if (token := self.read_token()) is None:
            _write_secret(self.token_file, token := secrets.token_urlsafe(32))
        return token

    def _read_token_file(self) -> str | None:
        try:
            token = self.token_file.read_text().strip()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InvalidInputError(f"{self.token_file}: {error.strerror}; or set VASTFLEET_TOKEN") from None
        if not token:
            raise InvalidInputError(f"{self.token_file} is empty; delete it, and `serve` will make a new token")
        return token


def generate_identity(fleet_id: str | None = None) -> FleetIdentity:
    return FleetIdentity(fleet_id or secrets.token_hex(6), secrets.token_hex(32))


def _get_syntax_hint(error: tomllib.TOMLDecodeError) -> str:
    """The hint does not quote the line, which may contain a password."""
    remainder = error.doc.split("\n")[error.lineno - 1][error.colno - 1 :]
    if remainder.startswith("```"):
        return ". Remove the ``` lines around the settings"
    if not remainder[:1].isascii():
        return f". Retype the {unicodedata.name(remainder[0], 'character').lower()} there in plain ASCII"
    if error.msg.startswith(("Invalid value", "Expected newline")):
        return '. Text and durations need quotes, as in poll = "30s"; numbers take no $ or comma'
    return ""


def _write_secret(path: Path, text: str) -> None:
    """Write `text` atomically with mode 0600. Fail if `path` exists."""
    try:
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:
            file.write(text + "\n")
            file.flush()
            os.fsync(file.fileno())
            os.link(file.name, path)
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be written: {error.strerror}") from None


def build_local_url(address: str) -> str:
    return f"http://{to_connect_address(address)}"
