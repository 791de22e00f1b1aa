"""Checks the manual's examples and links against the real parsers and files."""

import re
import tomllib
from urllib.parse import unquote, urlsplit

import pytest
import typer.main

from tests.docs import reference
from tests.docs.pages import PAGES, ROOT, get_anchors, get_code_blocks, parse_command_lines, parse_tokens
from vastfleet.agent.tools.registry import get_tools
from vastfleet.cli.main import app
from vastfleet.config.settings.describe import describe_settings
from vastfleet.config.settings.parse import parse_settings

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
CLI = typer.main.get_command(app)
REQUIRED_SETTINGS = {"limits": {"max_spend_per_hour": 1}, "demand": {"source": "fixed"}}


@pytest.mark.parametrize("page", reference.PAGES)
def test_generated_pages_are_current(page):
    is_current = (reference.DOCS / page).read_text() == reference.render_page(page)
    assert is_current, "run: python -m tests.docs.reference"


def test_every_setting_has_a_description():
    assert not [key for key, setting in describe_settings().items() if not setting.description]


def test_mcp_page_names_every_tool():
    text = (reference.DOCS / "mcp.md").read_text()
    assert not [name for name in get_tools() if f"`{name}`" not in text]


@each_page
def test_settings_examples_parse(page):
    for document in map(tomllib.loads, get_code_blocks(page.read_text(), "toml")):
        if not all(name[0].isupper() for name in document):  # skips Curio's layers
            parse_settings(
                {
                    name: REQUIRED_SETTINGS.get(name, {}) | document.get(name, {})
                    for name in {*REQUIRED_SETTINGS, *document}
                }
            )


def validate_command(arguments, *, is_complete):
    """Unless `is_complete`, required arguments may be omitted. An upper-case word is a placeholder for any value."""
    context = typer.Context(CLI)
    _, rest, _ = CLI.make_parser(context).parse_args(list(arguments))
    if not rest:
        return
    name, *arguments = rest
    assert name in CLI.commands, f"there is no command {name}"
    command = CLI.commands[name]
    if subcommands := getattr(command, "commands", None):
        if not arguments and not is_complete:
            return
        assert arguments[0] in subcommands, f"there is no command {name} {arguments[0]}"
        command = subcommands[arguments.pop(0)]
    values, extra, _ = command.make_parser(typer.Context(command)).parse_args(list(arguments))
    assert not extra, f"{name} does not take {extra}"
    if is_complete and "help" not in values:
        concrete_arguments = ["1" if re.fullmatch(r"[A-Z_]+|\$\w+", word) else word for word in arguments]
        command.make_context(name, concrete_arguments, parent=context)


@each_page
def test_command_lines_are_accepted(page):
    text = page.read_text()
    for script in get_code_blocks(text, "sh", "bash", "console"):
        for arguments in parse_command_lines(script):
            validate_command(arguments, is_complete=True)
    for span in (token.content for token in parse_tokens(text) if token.type == "code_inline"):
        for arguments in parse_command_lines(re.sub(r"[][]|\.\.\.", "", span)):
            validate_command(arguments, is_complete=False)


@pytest.mark.parametrize("line", ["stats", "status --wach", "launch", "launch best", "pause now"])
def test_invalid_command_line_is_detected(line):
    (arguments,) = parse_command_lines(f"KEY=1 vastfleet {line} | cat  # vastfleet status")
    with pytest.raises(Exception, match=r"no command|No such option|Missing|Invalid|valid integer|does not take"):
        validate_command(arguments, is_complete=True)


@each_page
def test_links_resolve(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in parse_tokens(page.read_text()))
    broken = []
    for link in (urlsplit(target) for target in targets if target):
        file = page.parent / unquote(link.path) if link.path else page
        is_valid = file.exists() and (not link.fragment or link.fragment in get_anchors(file))
        broken += [] if link.scheme or is_valid else [link.geturl()]
    assert not broken
