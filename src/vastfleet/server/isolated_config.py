"""The configuration of a trial or dry run, which shares only its settings with the real fleet."""

from pathlib import Path
from typing import Any

from vastfleet.config.directory import ConfigDirectory


class IsolatedConfigDirectory(ConfigDirectory):
    @property
    def identity_file(self) -> Path:
        """The suffix keeps it distinct from the identity file of any real fleet."""
        return self.path / f"{self.settings.fleet.name}.unfinished"


def isolate_config(config: ConfigDirectory, role: str, **changes: dict[str, Any]) -> ConfigDirectory:
    """The fleet name, and so each label, gains the suffix `role`. The plan is never applied automatically."""
    settings = config.settings
    changes["fleet"] = {"name": f"{settings.fleet.name[: 39 - len(role)]}-{role}", "pilot": "operator"}
    sections = {name: getattr(settings, name).model_copy(update=values) for name, values in changes.items()}
    return IsolatedConfigDirectory(settings.model_copy(update=sections), config.path)
