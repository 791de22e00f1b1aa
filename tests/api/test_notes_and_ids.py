"""Notes, directives and the ids that the operator API accepts."""

import pytest

from tests.support.simulation import simulate_fleet, start_running_fleet
from vastfleet.domain.events import Actor
from vastfleet.domain.proof import Proof


async def add_note(http, stance):
    return (await http.post("/api/machine-notes/7", json={"note": "a note", "stance": stance})).json()["id"]


async def add_block(http, **fields):
    return (await http.post("/api/directives", json={"kind": "avoid", "machine_id": 7, **fields})).json()["id"]


async def get_directive_ids(http):
    return [directive["id"] for directive in (await http.get("/api/directives")).json()]


async def test_edit_without_stance_keeps_block_and_null_stance_lifts_it_with_event():
    async with simulate_fleet(target=0) as sim, sim.create_operator_client() as http:
        note_id = await add_note(http, "avoid")

        assert (await http.put(f"/api/notes/{note_id}", json={"note": "edited"})).json()["stance"] == "avoid"
        assert 7 in sim.snapshot.avoid_directives

        await http.put(f"/api/notes/{note_id}", json={"note": "edited", "stance": None})
        assert 7 not in sim.snapshot.avoid_directives
        assert [event.data["block_lifted"] for event in sim.get_events("note")] == [False, False, True]


@pytest.mark.parametrize("stance", ["neutral", "prefer"])
async def test_edit_of_older_note_keeps_later_block(stance):
    async with simulate_fleet(target=0) as sim, sim.create_operator_client() as http:
        note_id, block_id = await add_note(http, stance), await add_block(http)

        await http.put(f"/api/notes/{note_id}", json={"note": "edited", "stance": stance})

        assert await get_directive_ids(http) == [block_id]


@pytest.mark.parametrize("fields", [{}, {"lasts": "4h"}])
async def test_deleted_note_takes_only_its_own_block(fields):
    async with simulate_fleet(target=0) as sim:
        async with sim.create_operator_client() as http:
            block_id = await add_block(http, **fields)
            first_id, second_id = await add_note(http, "avoid"), await add_note(http, "avoid")
        await sim.restart_manager()
        async with sim.create_operator_client() as http:
            assert (await http.delete(f"/api/notes/{second_id}")).json() == {"ok": True, "block_lifted": False}
            assert set(await get_directive_ids(http)) == {block_id, first_id}

            assert (await http.delete(f"/api/directives/{block_id}")).status_code == 200
            await add_block(http, lasts="1s")
            await sim.run_for(2)
            assert await get_directive_ids(http) == [first_id]

            assert (await http.delete(f"/api/notes/{first_id}")).json() == {"ok": True, "block_lifted": True}
            assert await get_directive_ids(http) == []


@pytest.mark.parametrize(("actor", "expected_kinds"), [(Actor.OPERATOR, ["avoid"]), (Actor.AGENT, ["prefer"])])
async def test_destroy_on_preferred_machine_leaves_one_stance(actor, expected_kinds):
    async with start_running_fleet(2) as sim:
        instance = sim.running[0]
        sim.controller.notes.add_note(instance.offer.machine_id, "fast", "prefer")

        sim.controller.commands.retire_instance(instance.launch_id, actor=actor)

        assert [directive.kind for directive in sim.snapshot.directives] == expected_kinds


async def test_routes_accept_either_instance_id():
    async with start_running_fleet(2) as sim, sim.create_operator_client() as http:
        launch_id, vast_id = sim.running[0].launch_id, sim.running[0].provider_instance_id
        job = {"request_id": "porep-1-1", "kind": "porep", "market": False, "miner": 1, "sector": 1, "seconds": 90}
        sim.store.save_changes([Proof(id="a", at=1, launch_id=launch_id, machine_id=1, outcome="delivered", **job)])
        for path in ("/api/events", "/api/proofs"):
            expected = (await http.get(path, params={"uuid": launch_id})).json()
            assert expected
            assert (await http.get(path, params={"uuid": vast_id})).json() == expected
            assert (await http.get(path, params={"uuid": 1})).json() == []

        assert (await http.post("/api/directives", json={"kind": "keep", "uuid": launch_id})).status_code == 200
        assert launch_id in sim.snapshot.keep_directives
        assert (await http.post("/api/kill", json={"vast_id": launch_id})).json()["uuid"] == launch_id


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain"])
async def test_json_body_is_accepted_with_any_content_type(content_type):
    async with simulate_fleet(target=0) as sim, sim.create_operator_client() as http:
        headers = {"Content-Type": content_type}

        response = await http.post("/api/machine-notes/7", content='{"note": "a&b=c"}', headers=headers)

        assert response.json()["note"] == "a&b=c"
