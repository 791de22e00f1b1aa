"""Extracts the contracts that need no running process."""

import ast
import re
from pathlib import Path

import typer.main

import vastfleet
from tests.contracts.interface_contract import Contract
from vastfleet.cli.main import app
from vastfleet.common.errors import ActionRejectedError, Rule
from vastfleet.config.settings import Settings


def extract_command_tree(_directory):
    contract = Contract("commands")
    _add_command(contract, "vastfleet", typer.main.get_command(app))
    return [contract]


def _add_command(contract, path, command):
    """An argument is identified by its index, since a script never writes its name."""
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    subjects = {f"argument {index}": argument for index, argument in enumerate(arguments)}
    subjects |= {flag: option for option in command.params if option not in arguments for flag in option.opts[:1]}
    contract.add(path, f"requires({', '.join(sorted(name for name in subjects if subjects[name].required))})")
    for name, parameter in subjects.items():
        contract.add(f"{path} {name}", *_describe_parameter(parameter))
    for name, subcommand in getattr(command, "commands", {}).items():
        _add_command(contract, f"{path} {name}", subcommand)


def _describe_parameter(parameter):
    yield "choice" if parameter.type_descriptor.choices else parameter.bare_type()
    yield from (*parameter.opts[1:], *parameter.secondary_opts)
    yield from (f"={choice}" for choice in parameter.type_descriptor.choices or ())
    yield f"default={parameter.default}"
    if parameter.multiple or parameter.nargs == -1:
        yield "repeatable"
    if parameter.envvar:
        yield f"env={parameter.envvar}"


def extract_settings(_directory):
    contract, schema = Contract("settings"), Settings.model_json_schema()
    contract.add_schema("settings", schema, schema, is_input=True)
    return [contract]


def extract_rule_labels(_directory):
    contract = Contract("rule_labels")
    contract.add("prefixes", *(str(ActionRejectedError(rule, "detail")).removesuffix(": detail") for rule in Rule))
    return [contract]


def extract_source_literals(_directory):
    """Covers the names that only a rare fault or a special environment exposes. It detects the loss of a string
    literal from the package, and cannot tell how the literal is used."""
    package_directory = Path(vastfleet.__file__).parent
    literals = set(re.findall(r"\w+", (package_directory / "worker" / "start.sh").read_text()))
    for path in package_directory.rglob("*.py"):
        if not path.is_relative_to(package_directory / "sim"):
            nodes = ast.walk(ast.parse(path.read_text()))
            literals |= {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    contract = Contract("source_literals")
    for subject in ("alert keys", "environment variables", "event kinds", "log keys", "rejection labels"):
        contract.add(subject, *literals)
    return [contract]
