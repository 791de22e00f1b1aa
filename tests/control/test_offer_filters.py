"""The offer filters by country and GPU model."""

import pytest

from tests.support.simulation import simulate_fleet
from vastfleet.common.errors import SettingsError
from vastfleet.common.units import HOUR
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import make_offer

OFFERS = [
    make_offer(1, dph_base=0.30, geolocation="Texas, US"),
    make_offer(2, dph_base=0.31, geolocation=None),
    make_offer(3, dph_base=0.32, geolocation="Quebec, CA"),
    make_offer(4, dph_base=0.45, geolocation="Germany, DE"),
    make_offer(5, dph_base=0.50, geolocation=", PL", gpu_name="RTX 4070 Ti"),
]


def get_rented_offer_ids(sim):
    return {instance.offer.id for instance in sim.world.instances.values()}


@pytest.mark.parametrize(
    ("workload", "expected"),
    [
        ({"countries": ["de", " PL "]}, {4, 5}),
        ({"countries": "germany, Poland, UK"}, {4, 5}),
        ({"countries": "DE, PL", "gpu_names": ["RTX_4090"]}, {4}),
        ({"gpu_names": ["rtx 4070 ti"]}, {5}),
    ],
)
async def test_fleet_rents_only_matching_offers(workload, expected):
    async with simulate_fleet(target=500, offers=OFFERS, workload=workload) as sim:
        await sim.run_for(HOUR)
        assert get_rented_offer_ids(sim) == expected


async def test_live_filter_applies_to_the_next_launch_and_survives_a_restart():
    async with simulate_fleet(target=0, offers=OFFERS) as sim, sim.create_operator_client() as client:
        await sim.run_until(lambda: len(sim.snapshot.account.offers) == len(OFFERS))
        reply = await client.patch("/api/settings", json={"countries": "de", "target_proofs_hr": 500})
        assert reply.json()["countries"] == ["DE"]
        assert "1 of the 5 listed offers match the filters." in reply.json()["consequences"]
        await sim.run_for(60)
        await sim.restart_manager()
        await sim.run_for(HOUR)
        assert get_rented_offer_ids(sim) == {4}

        sim.controller.commands.change_settings({"countries": "any"})
        await sim.run_for(120)
        assert get_rented_offer_ids(sim) == {1, 2, 3, 4, 5}


async def test_stopped_instance_outside_the_filter_is_not_restarted():
    async with simulate_fleet(target=30, offers=OFFERS) as sim:
        await sim.run_until(lambda: sim.running)
        (first,) = sim.running
        sim.controller.commands.change_settings({"target_proofs_hr": 0})
        sim.controller.commands.retire_instance(first.launch_id, keep_disk=True, force=True)
        await sim.run_until(lambda: sim.snapshot.get_instances(InstanceState.STOPPED))
        sim.controller.commands.change_settings({"countries": "DE", "target_proofs_hr": 30})
        await sim.run_until(lambda: sim.running)
        assert [instance.offer.id for instance in sim.running] == [4]


@pytest.mark.parametrize("country", ["XX", "Asia", "DE PL"])
def test_unknown_country_code_is_rejected(country):
    with pytest.raises(SettingsError, match=f"'{country}' is not a country; write an ISO 3166 two-letter code"):
        build_simulated_settings(workload={"countries": [country]})


@pytest.mark.parametrize("text", ['["RTX 4090", "A40"]', "[RTX 4090,A40]", "RTX_4090, A40, RTX 4090,"])
def test_text_may_use_list_syntax_and_repeat_an_item(text):
    assert build_simulated_settings(workload={"gpu_names": text}).workload.gpu_names == ("RTX 4090", "A40")
