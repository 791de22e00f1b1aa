"""Offer search and launches, against the emulated vast.ai's quota, malformed rows and changing offers."""

from dataclasses import replace

from tests.support.simulation import SLOW_POLLS, make_offers, simulate_fleet, start_running_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.domain.actions import Launch
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.sim.world import make_offer


async def test_day_of_scaling_up_stays_within_search_quota():
    async with simulate_fleet(target=500, offers=make_offers(400), limits={"max_instances": 1}, **SLOW_POLLS) as sim:
        await sim.run_for(23.9 * HOUR)

        assert 2_000 < sim.emulator.search.rows_today <= 16_000
        assert sim.snapshot.now - sim.snapshot.account.offers_at < 2 * HOUR


async def test_offer_beyond_first_page_is_launched_and_stays_listed():
    small_offers = [
        make_offer(number, dph_base=0.3 + number / 10_000, cpu_cores_effective=16) for number in range(1, 301)
    ]
    large_offers = [make_offer(number, dph_base=0.4, cpu_cores_effective=128, cpu_ram=512_000) for number in (301, 302)]
    async with simulate_fleet(target=50, offers=[*small_offers, *large_offers], **SLOW_POLLS) as sim:
        await sim.run_for(MINUTE)
        assert {instance.offer.id for instance in sim.world.instances.values()} <= {301, 302}
        assert sim.world.instances

        await sim.run_for(HOUR)
        assert sim.snapshot.now - sim.snapshot.account.offers_at < 40 * MINUTE
        assert {offer.id for offer in sim.snapshot.account.offers} >= set(range(1, 301))


async def test_crashed_instance_is_replaced_when_search_quota_is_exhausted():
    async with start_running_fleet(2) as sim:
        sim.emulator.faults.quota_spent.fire_always()
        await sim.run_for(2 * HOUR)
        crashed_id = sim.running[0].provider_instance_id
        sim.world.crash_instance(crashed_id)
        await sim.run_until(lambda: crashed_id not in sim.world.instances and len(sim.running) == 2)

        assert sim.emulator.faults.quota_spent.fire_count == 1


async def test_only_suitable_offer_is_found_among_200():
    offers = [
        make_offer(number, cpu_ram=32_000, score=1000 - number, dph_base=0.1)
        for number in range(1, 201)
        if number != 65
    ]
    async with start_running_fleet(1, offers=[*offers, make_offer(65, score=935)]) as sim:
        assert sim.running[0].offer.id == 65


async def test_malformed_hardware_fields_exclude_only_their_own_offers():
    async with simulate_fleet(target=75, offers=make_offers(cpu_ram=257_000.5, cpu_cores=None)) as sim:
        sim.emulator.faults.offers_malformed.fire_always()
        await sim.run_until(lambda: len(sim.running) == 2)

        assert sim.emulator.faults.offers_malformed.fire_count


async def test_unavailable_offer_is_skipped_without_penalty():
    async with simulate_fleet(target=0) as sim:
        await sim.run_for(MINUTE)
        sim.world.override_machine(1, taken=True)
        sim.controller.commands.change_settings({"target_proofs_hr": 30})
        await sim.run_for(MINUTE)

        assert [instance.offer.id for instance in sim.world.instances.values()] == [2]
        assert not sim.snapshot.machines


async def test_outbid_instance_keeps_its_disk_and_resumes_without_penalty():
    async with simulate_fleet(target=0, fleet={"pilot": "operator"}) as sim:
        await sim.run_for(MINUTE)
        offer = sim.snapshot.account.offers[0]
        sim.controller.actions.submit_action(
            Launch(offer=offer, expected_rate=40, bid=0.3, reason="cheap"), Actor.OPERATOR
        )
        await sim.run_until(lambda: sim.running)
        (instance,) = sim.running
        sim.world.change_bid(instance.provider_instance_id, 0.01)
        await sim.run_for(HOUR)
        assert sim.get_instance(instance.launch_id).state is InstanceState.OUTBID
        sim.world.change_bid(instance.provider_instance_id, 0.3)
        await sim.run_until(lambda: sim.running, timeout_s=7 * MINUTE)

        assert not sim.snapshot.machines[offer.machine_id].failures


async def test_listed_instance_price_replaces_stale_offer_price():
    async with simulate_fleet(target=0) as sim:
        await sim.run_for(MINUTE)
        stale = replace(sim.snapshot.account.offers[0], gpu_dph=0.39)
        sim.controller.actions.submit_action(Launch(offer=stale, expected_rate=40, reason="cheap"), Actor.OPERATOR)
        await sim.run_for(MINUTE)

        assert [instance.gpu_dph for instance in sim.snapshot.instances.values()] == [0.4]
