"""Checks of the agent's model and the alert channels."""

import asyncio
import os

from vastfleet.agent.llm.remote_model import API_KEY_VARIABLE, create_llm_client, get_llm_api_key
from vastfleet.agent.llm.responses import ContextOverflowError, LlmUnavailableError
from vastfleet.cli.doctor.result import CheckResult
from vastfleet.common.errors import InvalidInputError
from vastfleet.config.settings import Settings
from vastfleet.domain.notification import Notification, NotificationError
from vastfleet.notify.channels import AppriseChannel, open_channels
from vastfleet.notify.watchdog import get_watchdog_url
from vastfleet.store.repositories.agent import Message

TEST_PROMPT = "This is a test of your tools. Call list_offers now."


async def check_model(settings: Settings) -> list[CheckResult]:
    """Send one request with the agent's tool definitions. No tool call is executed."""
    agent = settings.agent
    if not agent.base_url and settings.fleet.pilot == "agent":
        remediation = "Set agent.base_url; until then the planner applies the plan."
        return [CheckResult("model", "fail", 'fleet.pilot is "agent", but no model is set', remediation)]
    if not agent.base_url:
        return [CheckResult("model", "skip", "agent.base_url is not set; the agent is optional")]
    client = await asyncio.to_thread(create_llm_client, agent, get_llm_api_key(), None)
    try:
        response = await client.get_response([Message(at=0, role="user", text=TEST_PROMPT)])
    except LlmUnavailableError as error:
        return [CheckResult("model", "fail", str(error), f"Check agent.base_url, agent.model and {API_KEY_VARIABLE}.")]
    except ContextOverflowError:
        remediation = f"Give the server a context window of {agent.context_tokens} tokens."
        return [CheckResult("model", "fail", "a short prompt overflows the context window", remediation)]
    if all(call.name != "list_offers" for call in response.calls):
        remediation = "Enable tool calling in its server, or choose a model that supports it."
        return [CheckResult("model", "fail", f"{agent.model} responded, but did not call list_offers", remediation)]
    return [CheckResult("model", "ok", f"{agent.model} calls tools; `vastfleet agent-eval` scores it")]


async def check_channels(settings: Settings) -> list[CheckResult]:
    """The watchdog is not pinged, since that would report a stopped manager as alive."""
    try:
        get_watchdog_url(settings.alerts, os.environ)
        channels = await asyncio.to_thread(open_channels, settings.alerts, os.environ)
    except InvalidInputError as error:
        return [CheckResult("alerts", "fail", str(error))]
    if not channels and not settings.telegram.user_ids:
        detail = "no channel is set, so alerts reach only the log and dashboard"
        return [CheckResult("alerts", "warn", detail, "Add an Apprise URL to alerts.notify or VASTFLEET_NOTIFY.")]
    notification = Notification(f"{settings.fleet.name}: a test", "`vastfleet doctor` sent this. Alerts arrive here.")
    return await asyncio.gather(*(_send_test_notification(channel, notification) for channel in channels))


async def _send_test_notification(channel: AppriseChannel, notification: Notification) -> CheckResult:
    try:
        await channel.send_notification(notification)
    except NotificationError as error:
        return CheckResult("alerts", "fail", f"{channel.name}: {error}", "Check that channel's URL and token.")
    return CheckResult("alerts", "ok", f"{channel.name} accepted a test notification")
