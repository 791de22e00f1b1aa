import pytest

from tests.agent.harness import DONE, start_supervised_fleet
from vastfleet.domain.directives import DirectiveKind


@pytest.mark.parametrize(
    ("path", "is_newest_first"), [("/api/events", False), ("/api/actions", True), ("/api/agent/conversation", False)]
)
async def test_pages_hold_each_record_once_while_new_ones_arrive(path, is_newest_first):
    async with start_supervised_fleet(0) as sim, sim.create_operator_client() as http:

        async def get_ids(**query):
            ids = [record["id"] for record in (await http.get(path, params=query)).json()]
            return ids if is_newest_first else ids[::-1]

        def add_records(machine_id):  # the clock is stopped, so they share a time
            sim.controller.commands.set_directive(DirectiveKind.AVOID, machine_id=machine_id)
            sim.agent.send_message("hello")

        for machine_id in range(8):
            add_records(machine_id)
        expected, ids = await get_ids(), await get_ids(limit=3)
        while page := await get_ids(limit=3, before=ids[-1]):
            ids += page
            add_records(100 + len(ids))

        assert ids == expected
        assert len(ids) >= 8


async def test_only_a_waiting_message_can_be_withdrawn():
    async with start_supervised_fleet(0) as sim, sim.create_operator_client() as http:
        await sim.ask_agent("hello", DONE)
        answered = next(message for message in sim.agent.get_conversation() if message.role == "user")
        waiting = (await http.post("/api/agent/messages", json={"text": "again"})).json()

        ids = (answered.id, waiting["id"], waiting["id"], 9999)
        assert [(await http.delete(f"/api/agent/messages/{each}")).status_code for each in ids] == [409, 200, 409, 404]
        assert waiting["user"] == "operator"
