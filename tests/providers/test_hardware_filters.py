"""Offers whose hardware cannot run the cuzk image."""

import pytest

from tests.providers.stub import Stub, make_response
from tests.support.simulation import make_offers, simulate_fleet
from vastfleet.planner.offer_search import build_offer_query
from vastfleet.sim.emulator.wire import build_json_reply
from vastfleet.sim.simulation import build_simulated_settings
from vastfleet.sim.world import make_offer

WORKLOADS = {
    "relay": {"mode": "relay"},
    "node": {"mode": "node"},
    "custom": {"mode": "custom", "benchmark": "echo 1", "run": "sleep 1"},
}
UNSUPPORTED_HARDWARE = {
    "pascal": {"gpu_name": "Tesla P40", "compute_cap": 610, "cuda_max_good": 12.8},
    "hopper-old-driver": {"gpu_name": "H100 PCIE", "compute_cap": 900, "cuda_max_good": 12.2},
    "blackwell-old-driver": {"gpu_name": "RTX 5090", "compute_cap": 1200, "cuda_max_good": 12.5},
    "no-avx": {"cpu_name": "Xeon X5675", "has_avx": 0},
    "arm": {"cpu_arch": "arm64"},
}
SUPPORTED_HARDWARE = {
    "volta": {"gpu_name": "Tesla V100", "compute_cap": 700, "cuda_max_good": 12.0},
    "ada-old-driver": {"compute_cap": 890, "cuda_max_good": 12.2},
    "hopper": {"compute_cap": 900, "cuda_max_good": 12.6},
    "hopper-unknown-driver": {"compute_cap": 900, "cuda_max_good": None},
    "unknown": {"compute_cap": None, "cuda_max_good": 12.2, "cpu_arch": None, "has_avx": None},
}


@pytest.mark.parametrize("mode", WORKLOADS)
async def test_search_filters_hardware_only_in_cuzk_modes(mode):
    hardware = UNSUPPORTED_HARDWARE | SUPPORTED_HARDWARE
    names = dict(enumerate(hardware, start=1))
    stub = Stub(make_response(offers=[make_offer(offer_id, **hardware[name]) for offer_id, name in names.items()]))

    offers = await stub.call("search_offers", build_offer_query(build_simulated_settings(workload=WORKLOADS[mode])))

    filters = {name: stub.get_request()[3].get(name) for name in ("compute_cap", "cpu_arch")}
    if mode == "custom":
        assert [names[offer.id] for offer in offers] == list(hardware)
        assert filters == {"compute_cap": {"gte": 1}, "cpu_arch": None}
    else:
        assert [names[offer.id] for offer in offers] == list(SUPPORTED_HARDWARE)
        assert filters == {"compute_cap": {"gte": 700}, "cpu_arch": {"eq": "amd64"}}


@pytest.mark.parametrize("mode", WORKLOADS)
async def test_offer_is_rented_although_a_lone_cuda_filter_hides_all(mode):
    sim = simulate_fleet(target=30, workload=WORKLOADS[mode])
    handle_request = sim.emulator.handle_request

    def hide_offers(request):
        is_hidden = b"cuda_max_good" in request.body and b"compute_cap" not in request.body
        return build_json_reply({"offers": []}) if is_hidden else handle_request(request)

    sim.emulator.handle_request = hide_offers
    async with sim:
        await sim.run_for(60)

        assert len(sim.world.instances) == 1


async def test_cheaper_unsupported_offers_are_not_rented():
    cheap_offers = [
        make_offer(offer_id, dph_base=0.1, **fields)
        for offer_id, fields in enumerate(UNSUPPORTED_HARDWARE.values(), 10)
    ]
    async with simulate_fleet(target=30, offers=make_offers(1) + cheap_offers, workload={"mode": "relay"}) as sim:
        await sim.run_until(lambda: sim.world.instances)

        assert [instance.offer.id for instance in sim.world.instances.values()] == [1]
        assert [offer.id for offer in sim.snapshot.account.offers] == [1]
