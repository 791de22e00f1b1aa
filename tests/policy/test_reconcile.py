"""The changes that a full listing makes to the records."""

from dataclasses import replace

import pytest

from tests.domain.factories import NOW, make_instance, make_offer, make_snapshot
from vastfleet.common.units import HOUR, MINUTE
from vastfleet.config.identity import FleetIdentity
from vastfleet.domain.billing import Prices
from vastfleet.domain.instance import Instance, InstanceState, ProviderStatus, RetireCause
from vastfleet.domain.provider import ContainerStatus, InstanceListing, IntendedStatus, ListedPrices, ProviderInstance
from vastfleet.policy.reconcile import ReconcileInput, reconcile_listing, update_provider_status

IDENTITY = FleetIdentity("abc123", "secret")
RUNNING = make_instance(offered_prices=Prices(gpu_dph=1.0, storage_cost=0.72, down_cost=0.0, up_cost=0.0, is_bid=False))


def make_provider_instance(**fields):
    """The provider's row for RUNNING. Its raw `status` is a term that no policy code can know."""
    defaults = {
        "provider_instance_id": 1,
        "label": IDENTITY.build_label("prover", RUNNING.launch_id),
        "container_status": ContainerStatus.RUNNING,
        "intended_status": IntendedStatus.RUNNING,
        "is_billing_gpu": True,
        "status": "provider-specific",
        "status_text": "",
        "offer": make_offer(),
    }
    return ProviderInstance(**defaults | fields)


def run_reconcile(instances, rows, *, archived=(), in_flight_id=None, unreadable_count=0):
    archived_by_id = {instance.launch_id: instance for instance in archived}
    poll = ReconcileInput(InstanceListing(rows, unreadable_count), NOW, archived_by_id, in_flight_id)
    return reconcile_listing(poll, make_snapshot(*instances), IDENTITY, lambda _: 50)


def get_stored_instances(result):
    return [change for change in result.durable_changes if isinstance(change, Instance)]


@pytest.mark.parametrize(
    ("state", "row_fields", "is_down"),
    [
        (InstanceState.RUNNING, {}, False),
        (InstanceState.LOADING, {"container_status": ContainerStatus.PENDING}, False),
        (InstanceState.RUNNING, {"container_status": ContainerStatus.DOWN}, True),
        (InstanceState.RUNNING, {"intended_status": IntendedStatus.STOPPED}, True),
        (
            InstanceState.STOPPED,
            {"container_status": ContainerStatus.DOWN, "intended_status": IntendedStatus.STOPPED},
            False,
        ),
    ],
)
def test_consecutive_down_readings_are_counted(state, row_fields, is_down):
    instance = make_instance(
        state=state, provider_status=ProviderStatus(status=None, down_since=NOW - MINUTE, down_readings=2)
    )
    status = update_provider_status(instance, make_provider_instance(**row_fields), make_snapshot()).provider_status
    assert (status.down_since, status.down_readings) == ((NOW - MINUTE, 3) if is_down else (None, 0))
    assert status.status == "provider-specific"


def test_instance_unknown_to_provider_is_marked_gone_but_not_killed():
    updated = update_provider_status(RUNNING, None, make_snapshot())
    assert updated.state is InstanceState.RUNNING
    assert (updated.provider_status.status, updated.provider_status.down_readings) == ("gone", 1)


@pytest.mark.parametrize(
    ("instance", "is_billing_gpu", "expected"),  # (is_billing_gpu, is_power_pending)
    [
        pytest.param(make_instance(heartbeat_age=HOUR), True, (True, False), id="provider bills"),
        pytest.param(make_instance(heartbeat_age=HOUR), False, (False, False), id="provider does not bill"),
        pytest.param(RUNNING, False, (True, False), id="heartbeat outranks provider"),
        pytest.param(make_instance(state=InstanceState.STOPPED), True, (False, False), id="listing lags behind stop"),
        pytest.param(
            make_instance(state=InstanceState.STOPPED, state_age=HOUR), True, (True, True), id="restarted by itself"
        ),
    ],
)
def test_gpu_billing_follows_provider_and_heartbeat(instance, is_billing_gpu, expected):
    updated = update_provider_status(instance, make_provider_instance(is_billing_gpu=is_billing_gpu), make_snapshot())
    assert (updated.is_billing_gpu, updated.is_power_pending) == expected


@pytest.mark.parametrize(("listed_price", "is_durable"), [(1.0, False), (0.0, False), (1.1, True)])
def test_only_billing_change_is_stored_durably(listed_price, is_durable):
    result = run_reconcile([RUNNING], [make_provider_instance(prices=ListedPrices(gpu_dph=listed_price))])
    assert (len(result.durable_changes), len(result.status_updates)) == ((1, 0) if is_durable else (0, 1))


@pytest.mark.parametrize("label", ["", "other", "prover:def456:00000001"])
def test_instance_without_fleet_id_is_not_adopted(label):
    row = make_provider_instance(label=label)
    result = run_reconcile([], [row])
    assert (result.foreign_instances, result.durable_changes) == ([row], [])


def test_instance_with_fleet_label_and_no_record_is_orphan():
    (orphan,) = get_stored_instances(run_reconcile([], [make_provider_instance()]))
    assert (orphan.launch_id, orphan.provider_instance_id) == (RUNNING.launch_id, 1)
    assert (orphan.state, orphan.is_orphan) == (InstanceState.LOADING, True)


def test_second_instance_with_same_label_gets_its_own_record():
    result = run_reconcile([RUNNING], [make_provider_instance(), make_provider_instance(provider_instance_id=2)])
    (duplicate,) = get_stored_instances(result)
    assert (duplicate.provider_instance_id, duplicate.is_orphan) == (2, True)
    assert duplicate.launch_id != RUNNING.launch_id


def test_relabelled_instance_is_closed_so_that_no_destroy_is_sent():
    (closed,) = get_stored_instances(run_reconcile([RUNNING], [make_provider_instance(label="other")]))
    assert (closed.state, closed.retire_cause, closed.destroyed_at) == (InstanceState.KILLED, RetireCause.REQUEST, NOW)


@pytest.mark.parametrize(("sent_at", "is_missing"), [(NOW - HOUR, True), (NOW, False), (None, False)])
def test_unlisted_instance_is_missing_only_if_created_before_listing(sent_at, is_missing):
    instance = replace(RUNNING, sent_at=sent_at)
    result = run_reconcile([instance], [])
    assert (result.missing, result.durable_changes) == ([instance] if is_missing else [], [])


@pytest.mark.parametrize(("destroy_age", "expected"), [(MINUTE, []), (HOUR, [(InstanceState.KILLED, None, True)])])
def test_destroyed_instance_is_reopened_if_listed_after_status_lag(destroy_age, expected):
    destroyed = make_instance(state=InstanceState.KILLED, destroyed_at=NOW - destroy_age, is_billing_gpu=False)
    stored = get_stored_instances(run_reconcile([], [make_provider_instance()], archived=[destroyed]))
    assert [(instance.state, instance.destroyed_at, instance.is_billing_gpu) for instance in stored] == expected


def test_unconfirmed_create_is_found_by_label():
    instance = make_instance(state=InstanceState.LOADING, provider_instance_id=None)
    (found,) = get_stored_instances(run_reconcile([instance], [make_provider_instance(provider_instance_id=7)]))
    assert (found.launch_id, found.provider_instance_id, found.is_orphan) == (instance.launch_id, 7, False)


@pytest.mark.parametrize(
    ("create_age", "miss_count", "options", "expected_states"),
    [
        (HOUR, 2, {}, [InstanceState.KILLED]),
        (HOUR, 1, {}, [InstanceState.LOADING]),
        (MINUTE, 2, {}, [InstanceState.LOADING]),
        (HOUR, 2, {"unreadable_count": 1}, []),
        (HOUR, 2, {"in_flight_id": RUNNING.launch_id}, []),
    ],
)
def test_unconfirmed_create_is_closed_after_three_complete_listings(create_age, miss_count, options, expected_states):
    status = ProviderStatus(status="unconfirmed", down_readings=miss_count)
    instance = make_instance(
        state=InstanceState.LOADING, state_age=create_age, provider_instance_id=None, provider_status=status
    )
    stored_instances = get_stored_instances(run_reconcile([instance], [], **options))
    assert [stored.state for stored in stored_instances] == expected_states
