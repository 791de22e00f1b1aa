import pytest
from hypothesis import given
from hypothesis import strategies as st

from vastfleet.common.errors import InvalidInputError, SettingsError
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.settings.parse import list_keys, parse_settings

MINIMAL = '[limits]\nmax_spend_per_hour = 10\n[demand]\nsource = "fixed"\n'


def load_settings(tmp_path, text):
    path = tmp_path / "vastfleet.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return ConfigDirectory.from_file(path).settings


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("15m", 900), ("4H", 14400), ("1h 30min", 5400), ("1.5 days", 129600)],
)
def test_durations_are_parsed_to_seconds(tmp_path, text, seconds):
    assert load_settings(tmp_path, f'{MINIMAL}max_wait = "{text}"').demand.max_wait == seconds


def test_file_with_thousands_of_unknown_keys_gets_a_short_error(tmp_path):
    with pytest.raises(InvalidInputError) as error:
        load_settings(tmp_path, MINIMAL + "".join(f"k{index}=1\n" for index in range(25_000)))

    lines = str(error.value).splitlines()
    assert len(lines) == 11
    assert "demand.k0: unknown setting" in lines[0]
    assert lines[-1].endswith("24990 more errors are not shown")


def test_bom_crlf_and_upper_case_choice_are_accepted(tmp_path):
    assert load_settings(tmp_path, "\ufeff" + MINIMAL.replace("\n", "\r\n").replace("fixed", "Fixed")) == load_settings(
        tmp_path, MINIMAL
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "limits.max_spend_per_hour: required"),
        (MINIMAL + "max_wiat = '1h'", "did you mean demand.max_wait?"),
        (MINIMAL + "max_instances = 3", "did you mean limits.max_instances?"),
        (MINIMAL + "[timeout]\nboot = '1m'", "did you mean timeouts?"),
        (MINIMAL + "max_wait = 4h", "line 5"),
        (MINIMAL + "max_wait =\u00a0'4h'", "Retype the no-break space"),
        (MINIMAL + "max_wait = \u201c4h\u201d", "Retype the left double quotation mark"),
        (f"```toml\n{MINIMAL}```", "Remove the ``` lines"),
        (MINIMAL + "max_wait = 240", "demand.max_wait: '240' is not a duration"),
        (MINIMAL + "[server]\npublic_url = 'http://fleet.example.com'", "must be https"),
        (MINIMAL + "[server]\npublic_url = 'http://127.0.0.1.example.com'", "must be https"),
        (MINIMAL + "[server]\nlisten = '1236'", "server.listen"),
        (MINIMAL + "[server]\nlisten = '127.0.0.1:1235'", "must differ"),
        (MINIMAL + "[workload]\nmode = 'custom'", "benchmark and run"),
        (MINIMAL.replace("fixed", "http"), "needs a url"),
        (MINIMAL.replace("10", "inf"), "limits.max_spend_per_hour"),
        (MINIMAL.encode("utf-16"), "save it as UTF-8"),
        ("#" * 300_000, "256 KB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_invalid_file_is_reported_with_remediation(tmp_path, text, expected):
    with pytest.raises(InvalidInputError) as error:
        load_settings(tmp_path, text)
    assert expected in str(error.value)


def test_toml_error_position_is_not_read_from_quoted_key(tmp_path):
    with pytest.raises(InvalidInputError, match="not valid TOML"):
        load_settings(tmp_path, '["line 99, column 1"]\n' * 2)


def test_settings_error_pairs_each_key_with_its_message():
    with pytest.raises(SettingsError) as error:
        parse_settings({"limits": {"max_spend_per_hour": -1, "a: b": 1}, "demand": {"source": "fixed"}})
    messages = dict(error.value.errors)
    assert list(messages) == ["limits.max_spend_per_hour", "limits.a: b"]
    assert messages["limits.max_spend_per_hour"] == "must be at least 0"


any_toml_value = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@given(key=st.sampled_from([key for key in list_keys() if key.count(".") == 1]), value=any_toml_value)
def test_any_value_round_trips_or_is_rejected_with_its_section(key, value):
    section, name = key.split(".")
    document = {"limits": {"max_spend_per_hour": 1}, "demand": {"source": "fixed"}}
    document.setdefault(section, {})[name] = value
    try:
        settings = parse_settings(document)
    except SettingsError as error:
        assert error.errors[0][0].split(".")[0] == section  # noqa: PT017
    else:
        assert parse_settings(settings.model_dump(exclude_unset=True)) == settings
