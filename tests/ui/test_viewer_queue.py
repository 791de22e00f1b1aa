"""A viewer is refused by the buttons that need a queue, a campaign or a stopped instance."""

from tests.agent.harness import start_supervised_fleet
from tests.support.simulation import TOKEN
from tests.ui.button_walk import connect_page
from tests.ui.harness import serve_dashboard
from vastfleet.common.units import DAY, MINUTE


async def call_without_thread(function, *arguments):
    return function(*arguments)


async def test_viewer_cannot_start_an_instance_or_start_or_end_a_campaign(monkeypatch):
    notifications = []
    monkeypatch.setattr("nicegui.ui.notify", lambda text, **_: notifications.append(text))
    async with (
        start_supervised_fleet(1, follows_queue=True, control_mode="operator") as sim,
        serve_dashboard(sim, None) as harness,
        harness.create_client() as http,
    ):
        launch_id = sim.running[0].launch_id
        sim.controller.commands.retire_instance(launch_id, keep_disk=True, force=True)
        await sim.run_for(MINUTE)
        request = {"name": "support", "role": "viewer"}
        reply = await http.post("/api/tokens", json=request, headers={"Authorization": f"Bearer {TOKEN}"})
        await http.post("/login", data={"token": reply.json()["token"]}, headers={"Origin": harness.url})
        monkeypatch.setattr("asyncio.to_thread", call_without_thread)  # the walk does not wait for a quote's thread

        async def list_refused_handlers(path):
            version, handlers = sim.controller.state.version, []
            async with connect_page(http, path) as page:
                async for label in page.walk_buttons():
                    if any("support has the viewer role" in text for text in notifications):
                        handlers.append(label.partition(": ")[0])
                    notifications.clear()
            assert sim.controller.state.version == version
            return handlers

        assert "start" in await list_refused_handlers(f"/fleet/{launch_id}")
        assert "start" in await list_refused_handlers("/campaign")
        await sim.controller.campaigns.start_campaign(7, sim.clock.now() + DAY, None)
        assert "cancel" in await list_refused_handlers("/campaign")
