"""What an instance is given, which address is dialed, and which machine is penalized when no connection succeeds."""

import base64
import hashlib
import json
from dataclasses import replace

import pytest

from tests.domain.factories import NOW, make_instance, make_settings, make_snapshot
from tests.support.simulation import make_offers, simulate_fleet, start_running_fleet
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.identity import FleetIdentity
from vastfleet.control.provisioning.certificates import derive_credentials
from vastfleet.control.provisioning.create_request import build_create_request, build_listener_env
from vastfleet.dialer.addresses import is_address_allowed
from vastfleet.domain.instance import InstanceState, ProviderStatus
from vastfleet.domain.provider import Endpoint, derive_worker_port
from vastfleet.domain.snapshot import Account
from vastfleet.policy.maintenance import plan_maintenance
from vastfleet.providers.vast.parsing import has_null_column, parse_instance
from vastfleet.providers.vast.requests import build_create_body

IDENTITY = FleetIdentity("0123abcd", "a-fleet-secret")
VAST_URL, EMULATOR_URL = "https://console.vast.ai", "http://127.0.0.1:8000"
NO_PUBLIC_URL = {"public_url": ""}
IPV4_BINDING, IPV6_BINDING = {"HostIp": "0.0.0.0", "HostPort": "40004"}, {"HostIp": "::", "HostPort": "40006"}


@pytest.mark.parametrize(
    "address",
    [
        *("169.254.1.1", "100.64.0.1", "0.0.0.0", "192.0.2.1"),
        *("224.0.0.1", "239.1.1.1", "255.255.255.255", "::", "fe80::1", "fec0::1", "ff0e::1"),
        *("::ffff:10.0.0.5", "::ffff:8.8.8.8", "::10.0.0.5", "64:ff9b::a00:5", "2002:a00:5::", "2606:4700::1%eth0"),
        *("localhost", "example.com", "2130706433", "0x7f.1", "010.0.0.1", "127.1", ""),
    ],
)
def test_address_that_is_not_global_unicast_is_refused(address):
    assert not is_address_allowed(address, VAST_URL)
    assert not is_address_allowed(address, EMULATOR_URL)


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "127.3.2.1", "::1", "::ffff:127.0.0.1", "10.0.0.5", "172.17.0.2", "192.168.1.1", "fd00::1"]
)
def test_loopback_or_private_address_is_allowed_only_for_provider_on_loopback(address):
    urls = (VAST_URL, "https://127.0.0.1.example.com", EMULATOR_URL, "http://localhost:8000", "http://[::1]:8000")
    assert [is_address_allowed(address, url) for url in urls] == [False, False, True, True, True]


@pytest.mark.parametrize("address", ["8.8.8.8", "2606:4700::1"])
def test_global_address_is_allowed(address):
    assert is_address_allowed(address, VAST_URL)


def test_derivation_of_certificates_and_port_is_unchanged():
    """Running instances depend on these values, so a change would disconnect them after an upgrade."""
    certificates = b"".join(derive_credentials(IDENTITY, "1a", role).certificate for role in ("manager", "instance"))
    assert hashlib.sha256(certificates).hexdigest()[:16] == "51d8a63bc277ecb0"
    assert [derive_worker_port(launch_id) for launch_id in ("1a", "1b")] == [20627, 26225]


def test_create_request_maps_port_and_holds_only_key_of_its_instance():
    instance = make_instance()
    env = build_create_body(build_create_request(instance, make_settings(), IDENTITY, None))["env"]

    def decode_variable(prefix):
        return base64.b64decode("".join(env[name] for name in sorted(env) if name.startswith(prefix)))

    port = derive_worker_port(instance.launch_id)
    assert (env[f"-p {port}:{port}"], env["VASTFLEET_LISTEN"]) == ("1", f"0.0.0.0:{port}")
    assert max(len(env), *map(len, env), *map(len, env.values())) <= 256
    assert decode_variable("VASTFLEET_TLS_KEY") == derive_credentials(IDENTITY, instance.launch_id, "instance").key
    assert b"PRIVATE" not in decode_variable("VASTFLEET_TLS_MANAGER") + decode_variable("VASTFLEET_TLS_CERT")
    assert len({derive_credentials(IDENTITY, each, role).key for each in "12" for role in ("manager", "instance")}) == 4


@pytest.mark.parametrize(
    ("address", "bindings", "expected_port"),
    [
        ("8.8.8.8", [IPV4_BINDING, IPV6_BINDING], 40004),
        ("8.8.8.8", [IPV6_BINDING, IPV4_BINDING], 40004),
        ("2606:4700::1", [IPV4_BINDING, IPV6_BINDING], 40006),
        ("8.8.8.8", [None, {"HostPort": ""}, IPV6_BINDING], 40006),
        ("8.8.8.8", [{"HostPort": " 40004\n"}], 40004),
        *(("8.8.8.8", each, None) for each in (None, [], "40004", [{"HostPort": "70000"}], [{"HostPort": []}])),
    ],
)
def test_endpoint_is_parsed_from_instance_row(address, bindings, expected_port):
    ports = {"22/tcp": [{"HostPort": "2222"}], "8443/tcp": bindings, "8443/udp": [{"HostPort": "1"}]}
    endpoints = parse_instance({"id": 1, "public_ipaddr": f" {address}\n", "ports": ports}).endpoints
    assert endpoints.get(8443) == (expected_port and Endpoint(address, expected_port))


def test_placeholder_url_is_not_probed_for_another_manager():
    extra_env = [list(pair) for pair in build_listener_env(IDENTITY, "1a").items()]
    assert parse_instance({"id": 1, "extra_env": extra_env}).manager_url is None


def test_full_rows_are_requested_if_selected_ports_column_is_null():
    row = {"id": 1, "actual_status": "running", "ports": None, "extra_env": [["VASTFLEET_LISTEN", "0.0.0.0:8443"]]}
    assert has_null_column([row])
    assert not has_null_column([row | {"actual_status": "loading"}])
    assert not has_null_column([row | {"extra_env": []}])


@pytest.mark.parametrize(
    ("server", "ssh", "expected_id"), [({}, True, 1), (NO_PUBLIC_URL, False, 2), (NO_PUBLIC_URL, True, 3)]
)
async def test_only_offers_with_enough_ports_are_rented(server, ssh, expected_id):
    offers = [row | {"direct_port_count": count} for count, row in enumerate(make_offers(3))]
    async with simulate_fleet(target=30, offers=offers, server=server, workload={"ssh": ssh}) as sim:
        await sim.run_until(lambda: sim.world.instances)

        assert [instance.offer.id for instance in sim.world.instances.values()] == [expected_id]
        (create,) = [json.loads(call.request.body) for call in sim.emulator.calls if call.endpoint == "create"]
        assert ("VASTFLEET_LISTEN" in create["env"]) == bool(server)


async def test_endpoint_survives_row_without_ports_and_restart_without_listing():
    async with start_running_fleet(1, server=NO_PUBLIC_URL) as sim:
        container = sim.emulator.containers[sim.running[0].provider_instance_id]
        expected = Endpoint("127.0.0.1", container.host_ports.popitem()[1])
        await sim.run_for(10 * MINUTE)
        await sim.restart_manager()

        assert sim.running[0].provider_status.endpoint == expected


@pytest.mark.parametrize(
    ("state", "no_contact_s"), [(InstanceState.LOADING, 15 * MINUTE + 1), (InstanceState.RUNNING, 5 * MINUTE + 1)]
)
@pytest.mark.parametrize("public_url", ["", "https://fleet.example.com"], ids=["unset", "set after the launch"])
def test_unreachable_instance_is_penalized_only_if_listings_succeeded_meanwhile(state, no_contact_s, public_url):
    def get_penalties(failure_age_s, no_contact_s=no_contact_s):
        status = ProviderStatus(status="running", endpoint=Endpoint("192.0.2.1", 40004)) if public_url else None
        instance = make_instance(
            state=state, state_age=no_contact_s, heartbeat_age=no_contact_s, provider_status=status
        )
        settings = make_settings()
        settings = settings.model_copy(update={"server": settings.server.model_copy(update={"public_url": public_url})})
        settings = settings.model_copy(update={"timeouts": settings.timeouts.model_copy(update={"heartbeat": 299})})
        account = replace(Account(listed_at=NOW), listing_failed_at=NOW - failure_age_s)
        snapshot = make_snapshot(instance, account=account, settings=settings)
        return [action.penalize_machine for action in plan_maintenance(snapshot)]

    assert get_penalties(failure_age_s=HOUR) == [True]  # as for a firewalled port
    assert get_penalties(failure_age_s=MINUTE) == []
    assert get_penalties(failure_age_s=5 * MINUTE) == [False]
    assert get_penalties(failure_age_s=0, no_contact_s=HOUR) == [False]


async def test_single_instance_survives_outage_of_manager_uplink():
    async with start_running_fleet(1, server=NO_PUBLIC_URL) as sim:
        sim.workers.disconnected_ids = set(sim.world.instances)
        sim.emulator.faults.outage.fire_always()
        await sim.run_for(10 * MINUTE)
        sim.workers.disconnected_ids = set()
        sim.emulator.faults.disable_all()
        await sim.run_for(10 * MINUTE)

        assert len(sim.running) == len(sim.world.all_instances) == 1
