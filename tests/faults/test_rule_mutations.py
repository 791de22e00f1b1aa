"""Disables each safety rule in turn, and requires that the rule's test then fails."""

from contextlib import suppress
from dataclasses import replace

import pytest

from tests.safety import test_launches as launches
from tests.safety import test_ownership as ownership
from tests.safety import test_spend as spend
from tests.safety import test_stale_data as stale_data
from tests.safety import test_store_outage as store_outage
from tests.safety import test_untrusted_hosts as untrusted_hosts
from tests.safety import test_work as work
from tests.support.simulation import simulate_fleet
from vastfleet.control.provisioning.create_request import build_create_request
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState
from vastfleet.domain.provider import ProviderError
from vastfleet.providers.vast.client import VastClient
from vastfleet.sim.chaos.invariants import InvariantViolationError
from vastfleet.sim.chaos.runner import run_seed


def do_nothing(*_, **__):
    return None


async def destroy_ignoring_errors(client, instance_id, destroy=VastClient.destroy_instance):
    with suppress(ProviderError):
        await destroy(client, instance_id)


def build_request_without_abandoned_timeout(*arguments):
    request = build_create_request(*arguments)
    return replace(request, env={**request.env, "VASTFLEET_ABANDONED_S": "inf"})


async def run_worker_token_test():
    async with simulate_fleet(target=75) as sim:
        await sim.run_for(20)
        sim.first_id, sim.second_id = sim.snapshot.instances
        await untrusted_hosts.test_worker_token_is_rejected_for_another_instance(sim)


# rule: (patch target, replacement, the test that must fail)
MUTATIONS = {
    "1": (
        "vastfleet.config.identity.FleetIdentity.parse_label",
        lambda _, label: label.rpartition(":")[2] or None,
        lambda: ownership.test_instance_without_fleet_id_is_never_modified("prover:0123456789ab:0a0a"),
    ),
    "12": (
        "vastfleet.store.change_writer.ChangeWriter.write_changes",
        lambda writer, changes, **_: writer._store.save_changes(changes),
        store_outage.test_dead_and_overpriced_instances_are_destroyed_and_recorded_on_recovery,
    ),
    "2": (
        "vastfleet.control.tasks.executor.Executor._needs_create",
        lambda _, instance: instance.state is InstanceState.LOADING and instance.provider_instance_id is None,
        lambda: ownership.test_create_with_lost_response_is_found_by_label("reply_502"),
    ),
    "3-admission": (
        "vastfleet.domain.budget.Budget.find_violation",
        do_nothing,
        spend.test_limits_reject_operator_launches,
    ),
    "3-enforcement": (
        "vastfleet.policy.maintenance._enforce_limits",
        lambda _: (),
        spend.test_lowered_limit_removes_most_expensive_instances_despite_work_at_risk,
    ),
    "4-listing": (
        "vastfleet.domain.snapshot.FleetSnapshot.is_listing_fresh",
        True,
        stale_data.test_unreadable_listing_blocks_scaling_and_repeats_alert,
    ),
    "4-demand": (
        "vastfleet.domain.snapshot.FleetSnapshot.is_demand_known",
        True,
        stale_data.test_unknown_demand_blocks_scale_down_of_busy_instances,
    ),
    "5": (
        "vastfleet.policy.guard._check_scale_down",
        do_nothing,
        lambda: work.test_scale_down_is_rejected_if_work_would_be_late(Actor.AGENT),
    ),
    "6-draining": (
        "vastfleet.policy.effects._needs_drain",
        do_nothing,
        lambda: work.test_busy_instance_finishes_its_proof_before_removal(keep_disk=False),
    ),
    "6-disruption": (
        "vastfleet.domain.snapshot.FleetSnapshot.disruption_budget",
        1000,
        work.test_voluntary_removals_stay_within_disruption_budget,
    ),
    "7": (
        "vastfleet.providers.vast.client.VastClient.destroy_instance",
        destroy_ignoring_errors,
        lambda: ownership.test_destroy_is_retried_across_restarts_and_bills_until_confirmed("destroy_fails"),
    ),
    "8": (
        "vastfleet.domain.outage_detection.select_grace_period_ids",
        lambda *_: set(),
        stale_data.test_simultaneously_unresponsive_instances_get_15_minute_grace_period,
    ),
    "9": (
        "vastfleet.domain.outage_detection.LaunchCircuitBreaker.is_tripped",
        False,
        launches.test_broken_image_penalizes_no_machine_and_launches_one_canary_at_a_time,
    ),
    "10": (
        "vastfleet.server.application.build_create_request",
        build_request_without_abandoned_timeout,
        launches.test_instances_destroy_themselves_after_abandoned_timeout,
    ),
    "11": (
        "vastfleet.api.worker.app.get_launch_id",
        lambda request, claimed_id=None: claimed_id or request.scope["worker"],
        run_worker_token_test,
    ),
}


def disable_rule(rule, monkeypatch):
    target, replacement, test = MUTATIONS[rule]
    monkeypatch.setattr(target, replacement)
    return test


@pytest.mark.parametrize("rule", MUTATIONS)
async def test_safety_test_fails_when_its_rule_is_disabled(rule, monkeypatch):
    test = disable_rule(rule, monkeypatch)
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        await test()


@pytest.mark.parametrize("rule", ["6-draining"])
async def test_fault_simulation_detects_disabled_rule(rule, monkeypatch):
    disable_rule(rule, monkeypatch)

    async def run_seeds():
        for seed in range(2, 20):
            await run_seed(seed)

    with pytest.raises(InvariantViolationError, match=rf"seed \d+: rule {rule[0]} "):
        await run_seeds()
