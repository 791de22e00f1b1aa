import contextlib
import re
import stat
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from vastfleet.cli.init_prompts import CHOICES, collect_answers, render_settings
from vastfleet.cli.main import app
from vastfleet.common.errors import InvalidInputError, SettingsError, VastfleetError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.settings.describe import describe_settings
from vastfleet.config.settings.parse import parse_settings

LIMIT = ("--max-spend-per-hour", "5")


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "vastfleet.toml"


def run_init(config_path, *arguments):
    return CliRunner().invoke(app, ["init", "--config", str(config_path), *arguments], catch_exceptions=False)


@pytest.mark.parametrize("pilot", ["planner", "agent", "operator"])
def test_each_control_mode_is_documented_and_written(config_path, pilot):
    result = run_init(config_path, *LIMIT, "--pilot", pilot.title(), "--agent-url", "http://127.0.0.1:8000/v1")

    assert ConfigDirectory.from_file(config_path).settings.fleet.pilot == pilot
    assert f"#   {pilot}: " in config_path.read_text()
    assert "Fill in workload.image" in result.stdout
    assert stat.S_IMODE(config_path.stat().st_mode) == 0o600


def test_prompt_choices_match_settings_schema():
    assert {key: tuple(choices) for key, choices in CHOICES.items()} == {
        key: describe_settings()[key].choices for key in CHOICES
    }


def test_suggested_values_are_valid_when_uncommented(config_path):
    run_init(config_path, *LIMIT)

    uncommented = re.sub(r"^# (\w+ = )", r"\1", config_path.read_text(), flags=re.MULTILINE)

    assert parse_settings(tomllib.loads(uncommented)).limits.max_spend_per_day == 100


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), "--max-spend-per-hour is required"),
        (("--max-spend-per-hour", "$5"), "limits.max_spend_per_hour"),
        ((*LIMIT, "--pilot", "me"), "'planner', 'agent' or 'operator'"),
        ((*LIMIT, "--pilot", "agent"), "--agent-url is required"),
        ((*LIMIT, "--mode", "custom"), "--benchmark is required"),
        ((*LIMIT, "--mode", "node", "--secrets", "A,VAST_API_KEY"), "go to no host"),
        ((*LIMIT, "--source", "http", "--demand-url", "example.com"), "starts with http"),
        ((*LIMIT, "--curio-listen", "10.0.0.5"), "write a host and a port"),
        ((*LIMIT, "--public-url", "http://fleet.example.com"), "must be https"),
    ],
)
def test_invalid_answer_is_reported_and_no_file_is_written(config_path, arguments, expected):
    with pytest.raises(InvalidInputError, match=expected):
        run_init(config_path, *arguments)
    assert not config_path.exists()


def test_invalid_answer_is_reported_without_errors_of_unanswered_keys():
    with pytest.raises(SettingsError) as error:
        collect_answers({"server.public_url": "http://fleet.example.com"}, {}, is_interactive=False)
    assert [key for key, _ in error.value.errors] == ["server.public_url"]


def test_existing_settings_file_is_not_overwritten(config_path):
    config_path.write_text("mine")
    with pytest.raises(VastfleetError, match="exists already"):
        run_init(config_path, *LIMIT)
    assert config_path.read_text() == "mine"


def test_prompts_depend_on_answers_and_repeat_after_invalid_input():
    user_input = "custom|job:1||bench|work||many|100|5|"

    with CliRunner().isolation(input=user_input.replace("|", "\n")):
        answers = collect_answers({}, {}, is_interactive=True)

    parsed = parse_settings(tomllib.loads(render_settings(answers)))
    assert (parsed.workload.run, parsed.demand.target_proofs_hr) == ("work", 100)
    assert (parsed.server.public_url, parsed.fleet.pilot) == ("", "planner")


@settings(max_examples=40)
@given(st.text(min_size=1).map(lambda text: f'x{text}"\n[limits]\\'))
def test_any_command_round_trips_through_toml_or_is_rejected(command):
    answers = {"workload.mode": "relay", "demand.source": "fixed", "limits.max_spend_per_hour": 1}
    with contextlib.suppress(InvalidInputError):
        text = render_settings({**answers, "workload.run": command})
        assert tomllib.loads(text)["workload"]["run"] == command
        return
    assert not command.isprintable() and "\x7f" in command  # noqa: PT018


@pytest.mark.parametrize(("mode", "disk_gb", "download_gb"), [("relay", 90, 47.3), ("node", 250, 145)])
def test_commented_sizes_are_the_defaults_of_the_mode(mode, disk_gb, download_gb):
    text = render_settings({"workload.mode": mode, "demand.source": "fixed", "limits.max_spend_per_hour": 1})
    workload = tomllib.loads(text.replace("# disk_gb", "disk_gb").replace("# download_gb", "download_gb"))["workload"]
    assert (workload["disk_gb"], workload["download_gb"]) == (disk_gb, download_gb)
