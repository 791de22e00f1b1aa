"""The chat and triggers through a real `serve`, the CLI and `doctor`."""

import json
import signal

import pytest

from tests.support.fake_telegram import BOT_TOKEN
from tests.support.processes import create_deployment, wait_until
from vastfleet.cli.doctor.telegram import check_chat
from vastfleet.common.errors import SettingsError
from vastfleet.sim.simulation import build_simulated_settings

USER = 1001


def count_texts(telegram, part):
    return sum(part in text for text in telegram.get_texts(USER))


def test_only_the_leader_polls_and_the_follower_takes_over_the_chat(telegram, tmp_path, database_url):
    telegram.max_poll_s, telegram.started_user_ids = 25, {USER}
    section = {"url": telegram.url, "user_ids": [USER], "token": BOT_TOKEN}
    with create_deployment(tmp_path, telegram=section, fleet={"database": database_url}) as deployment:
        leader, replica = deployment.start_manager(), deployment.create_replica("replica")
        replica.start_manager()
        added = json.loads(replica.run_cli("triggers", "add", "spend above 0.01/h", "--repeat", "--json").stdout)
        telegram.send_message(USER, "/summary")
        wait_until(lambda: count_texts(telegram, "which is above $0.01/h") and count_texts(telegram, "Summary"))
        assert "another program polls" not in deployment.read_log() + replica.read_log()

        assert "whenever spend is above $0.01/h" in replica.run_cli("triggers", "list").stdout
        leader.send_signal(signal.SIGTERM)
        assert leader.wait(60) == 0
        telegram.send_message(USER, "/status")
        wait_until(lambda: count_texts(telegram, "Capacity"))
        assert [count_texts(telegram, text) for text in ("which is above", "Summary", "Capacity")] == [1, 1, 1]
        assert replica.run_cli("triggers", "remove", added["id"]).returncode == 0
        assert replica.http.get("/api/triggers").json() == []
        assert BOT_TOKEN.partition(":")[2] not in deployment.read_log() + replica.read_log()


@pytest.mark.parametrize(
    ("section", "webhook_url", "expected"),
    [
        ({}, "", [("skip", "no token")]),
        ({"user_ids": [USER]}, "", [("fail", "without a token")]),
        ({"token": "1:wrong_token"}, "", [("fail", "rejected the bot's token")]),
        ({"token": BOT_TOKEN}, "https://example.com", [("fail", "has a webhook"), ("fail", "user_ids is empty")]),
        ({"token": BOT_TOKEN, "user_ids": [USER, 7]}, "", [("ok", "@fleet_bot sent user"), ("fail", "can't initiate")]),
    ],
)
async def test_doctor_names_each_fault_and_never_polls(telegram, section, webhook_url, expected):
    telegram.webhook_url, telegram.started_user_ids = webhook_url, {USER}
    results = await check_chat(build_simulated_settings(telegram={"url": telegram.url, **section}))
    for result, (status, detail) in zip(results, expected, strict=True):
        assert (result.status, detail in result.detail) == (status, True)
    assert "getUpdates" not in dict(telegram.requests)


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"token": "a/secret"}, "@BotFather"),
        ({"user_ids": [-1004]}, "groups"),
        ({"user_ids": ["@name"]}, "whole number"),
    ],
)
def test_invalid_setting_names_the_cause_and_not_the_token(section, cause):
    with pytest.raises(SettingsError, match=cause) as error:
        build_simulated_settings(telegram=section)
    assert "secret" not in str(error.value)
