"""`vastfleet init`: prompts for the main settings, and renders a commented settings file."""

import os
import shlex
import textwrap
import tomllib
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import typer

from vastfleet.common.errors import InvalidInputError, SettingsError
from vastfleet.config.settings.describe import describe_settings, format_toml
from vastfleet.config.settings.parse import parse_settings
from vastfleet.config.settings.section import join_address, split_address
from vastfleet.config.settings.workload import RELAY_DEFAULTS

type Answers = dict[str, Any]  # by dotted key, such as "fleet.pilot"

CURIO_COMMAND = "curio run --layers vast-relay --listen {address} --name vast-relay"
CHOICES = {
    "workload.mode": {
        "relay": "Curio stays on your machines, and instances get only proof inputs",
        "node": "each instance runs Curio, and its host can read your cluster's secrets",
        "custom": "your own commands",
    },
    "demand.source": {
        "curio": "Curio's database",
        "relay": "Curio's open calls to the relay",
        "http": "a JSON endpoint",
        "prometheus": "a PromQL query",
        "fixed": "a constant number of proofs per hour",
    },
    "fleet.pilot": {
        "planner": "the planner launches and stops instances; an optional agent supervises",
        "agent": "an LLM decides each launch and stop; the planner takes over if it fails",
        "operator": "nothing is rented until you approve it",
    },
}
# Commonly changed settings, written as comments unless answered. None stands for the default value.
SUGGESTED_VALUES = {
    "fleet.name": None,
    "server.worker_listen": None,
    "server.public_url": "https://fleet.example.com",
    "limits.max_spend_per_day": 100,
    "limits.max_instances": None,
    "limits.max_cost_per_proof": None,
    "demand.max_wait": None,
    "workload.image": "registry.example.com/prover:1.0",
    "workload.disk_gb": None,
    "workload.download_gb": None,
    "workload.min_ram_gb": None,
    "agent.base_url": "http://127.0.0.1:8000/v1",
    "agent.model": None,
    "alerts.notify": ["tgram://TOKEN/CHAT"],
}
SUGGESTED_RELAY_VALUES = {
    "relay.command": CURIO_COMMAND.format(address="10.0.0.5:12310"),
    "workload.disk_gb": RELAY_DEFAULTS["disk_gb"],
    "workload.download_gb": RELAY_DEFAULTS["download_gb"],
}
FILE_HEADER = "# vastfleet's settings. `vastfleet doctor` checks them, and docs/settings.md lists the rest.\n"


class Question(NamedTuple):
    key: str
    text: str
    default: str | None = None  # None if an answer is required, "" if it may be skipped


def _generate_questions(answers: Answers) -> Iterator[Question]:
    """The caller adds each answer to `answers` before it takes the next question."""
    yield Question("workload.mode", "The workload mode", "relay")
    mode = answers["workload.mode"]
    yield Question("workload.image", "The container image", "")
    if mode == "custom":
        yield Question("workload.prepare", "The command that fetches the job's data", "")
        yield Question("workload.benchmark", "The command whose last output line is proofs per hour")
        yield Question("workload.run", "The command that runs the job")
    elif mode == "node":
        yield Question("workload.secrets", "The variables that every host may read, separated by commas")
        yield Question("workload.tunnel", "The command that connects an instance to the cluster", "")
    else:
        yield Question("relay.command", "A free cluster address for the relay's Curio, such as 10.0.0.5:12310", "")
    yield Question("demand.source", "The demand source", "fixed" if mode == "custom" else "curio")
    match answers["demand.source"]:
        case "fixed":
            yield Question("demand.target_proofs_hr", "The target, in proofs per hour")
        case "curio":
            yield Question("demand.url", "Curio's database, as postgresql://..., instead of CURIO_DB_*", "")
        case "http":
            yield Question("demand.url", "The endpoint's URL")
        case "prometheus":
            yield Question("demand.url", "Prometheus's URL")
            yield Question("demand.queued_query", "PromQL for the number of queued proofs")
    yield Question("limits.max_spend_per_hour", "The spend limit, in dollars per hour")
    if answers.setdefault("fleet.pilot", "planner") == "agent":
        yield Question("agent.base_url", "An OpenAI-compatible endpoint for the agent")
    if "agent.base_url" in answers:
        yield Question("agent.model", "The agent's model", describe_settings()["agent.model"].default)


def collect_answers(values: Mapping[str, str | None], flags: Mapping[str, str], *, is_interactive: bool) -> Answers:
    answers = {key: _parse_answer(key, text) for key, text in values.items() if text}
    for key, text, default in _generate_questions(answers):
        if key in answers:
            continue
        if is_interactive:
            typer.echo(f"\n{text}{' (Enter skips this)' if default == '' else ''}")
            for choice, description in CHOICES.get(key, {}).items():
                typer.echo(f"  {choice:<12}{description}")
            label, parse_input = flags.get(key, key).removeprefix("--"), partial(_parse_input, key)
            answers[key] = typer.prompt(label, default, value_proc=parse_input, show_default=bool(default))
        elif default is None:
            raise InvalidInputError(f"{flags[key]} is required: {text[0].lower()}{text[1:]}")
        else:
            answers[key] = default
    return {key: value for key, value in answers.items() if value != ""}


def _parse_input(key: str, text: str) -> object:
    try:
        return _parse_answer(key, text) if text else ""
    except InvalidInputError as error:
        raise typer.BadParameter(str(error)) from None  # makes Typer prompt again


def _parse_answer(key: str, text: str) -> object:
    section, name = key.split(".")
    value: object = (text := text.strip())
    if key in CHOICES:
        value = text.lower()
    elif key == "workload.secrets":
        value = text.replace(",", " ").split()
    elif key == "relay.command":
        value = _build_curio_command(text)
    try:
        parse_settings({section: {name: value}})
    except SettingsError as error:  # errors in other keys belong to later questions
        for error_key, message in error.errors:
            if error_key.split(".")[:2] == [section, name]:
                raise SettingsError([(error_key, message)]) from None
    return float(text) if key in ("limits.max_spend_per_hour", "demand.target_proofs_hr") else value


def _build_curio_command(address: str) -> str:
    try:
        return CURIO_COMMAND.format(address=shlex.quote(join_address(*split_address(address))))
    except ValueError as error:
        raise InvalidInputError(f"--curio-listen: {error}") from None


def render_settings(answers: Answers) -> str:
    """Raise InvalidInputError unless the rendered text parses as valid settings."""
    suggested = SUGGESTED_VALUES | (SUGGESTED_RELAY_VALUES if answers["workload.mode"] == "relay" else {})
    settings = {key: setting for key, setting in describe_settings().items() if key in answers or key in suggested}
    lines = [FILE_HEADER]
    for section, keys in groupby(settings, lambda key: key.partition(".")[0]):
        lines.append(f"[{section}]")
        for key in keys:
            lines += textwrap.wrap(settings[key].description, 100, initial_indent="# ", subsequent_indent="# ")
            lines += [f"#   {choice}: {description}" for choice, description in CHOICES.get(key, {}).items()]
            value = answers.get(key, suggested.get(key) or settings[key].default)
            assignment = f"{key.partition('.')[2]} = {format_toml(value)}"
            lines += [assignment if key in answers else f"# {assignment}", ""]
    text = "\n".join(lines)
    try:
        parse_settings(tomllib.loads(text.encode().decode()))
    except tomllib.TOMLDecodeError, UnicodeError:
        raise InvalidInputError("an answer contains a character that TOML does not allow; retype it") from None
    return text


def write_settings(path: Path, text: str) -> None:
    """The file has mode 0600, since a URL in it may contain a password."""
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
            file.write(text)
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be written: {error.strerror}") from None
