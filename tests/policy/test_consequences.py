"""Each preview is compared with what the same command then does to a simulated fleet."""

import pytest

from tests.support.simulation import RATE, start_running_fleet
from vastfleet.common.units import HOUR
from vastfleet.config.settings.parse import apply_overrides
from vastfleet.domain.actions import Retire, Start
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import InstanceState, RetireCause
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.policy.consequences import preview_actions, preview_settings, preview_shutdown


def preview_retire(sim, *instances, **options):
    actions = [Retire(launch_id=each.launch_id, cause=RetireCause.REQUEST, reason="r", **options) for each in instances]
    return preview_actions(actions, Actor.OPERATOR, sim.snapshot)


async def test_drain_and_destroy_count_only_working_capacity():
    async with start_running_fleet() as sim:
        sim.controller.commands.pause_launches()
        first, second, _ = sim.running
        drain, spend_rate = preview_retire(sim, first, keep_disk=True), sim.snapshot.budget.spend_rate
        assert f"Working capacity goes from {3 * RATE} to {2 * RATE} proofs/h." in drain.lines
        assert f"The planner will avoid machine {first.offer.machine_id} for 6h." in drain.lines
        assert "destroyed after 24h" in drain.text
        assert not drain.destroyed_ids

        sim.controller.commands.retire_instance(first.launch_id, keep_disk=True)
        await sim.run_until(lambda: sim.get_instance(first.launch_id).is_off)
        assert sim.snapshot.budget.spend_rate - spend_rate == pytest.approx(drain.spend_change_dph)
        assert "No working capacity is lost." in preview_retire(sim, first).lines
        both = preview_retire(sim, first, second, force=True)
        assert both.capacity_change == pytest.approx(-RATE, abs=1)
        assert (both.destroyed_ids, both.interrupted_ids) == ({first.launch_id, second.launch_id}, {second.launch_id})

        start = preview_actions([Start(launch_id=first.launch_id, reason="r")], Actor.OPERATOR, sim.snapshot)
        assert start.text.startswith("Refused (paused)")
        assert not start.lines


async def test_launch_states_the_price_with_disk_the_keep_and_a_block():
    async with start_running_fleet() as sim:
        sim.controller.commands.set_directive(DirectiveKind.AVOID, machine_id=9, reason="slow disk")
        (estimate,) = estimate_offers(sim.snapshot, [each for each in sim.snapshot.account.offers if each.id == 9])
        launch, spend_rate = estimate.build_launch("r"), sim.snapshot.budget.spend_rate
        preview = preview_actions([launch, launch], Actor.OPERATOR, sim.snapshot)
        instance = sim.get_instance(sim.controller.actions.submit_action(launch, Actor.OPERATOR).launch_id)
        added_dph = sim.snapshot.budget.spend_rate - spend_rate
        assert instance.dph > instance.gpu_dph + 0.01
        assert f"at ${instance.dph:.2f}/h with its disk" in preview.text
        assert f"Spend rises by ${added_dph:.2f}/h (${24 * added_dph:.2f} a day)" in preview.text
        assert 'Machine 9 is blocked by the operator ("slow disk"), and stays blocked.' in preview.lines
        assert "The planner will keep the new instance for 4h." in preview.lines
        assert "already holds" in str(*preview.rejections)


@pytest.mark.parametrize(
    ("changes", "destroyed_count"),
    [
        ({"max_spend_per_day": 0.01}, 3),
        ({"max_spend_per_month": 0.01}, 3),
        ({"max_spend_per_hour": 0.7}, 2),
        ({"max_instances": 2}, 1),
        ({"max_instances": 3}, 0),
    ],
)
async def test_settings_preview_names_the_instances_that_are_then_destroyed(changes, destroyed_count):
    async with start_running_fleet() as sim:
        launch_ids = set(sim.snapshot.instances)
        assert preview_shutdown(sim.snapshot).destroyed_ids == launch_ids
        preview = preview_settings(apply_overrides(sim.snapshot.settings, changes), sim.snapshot)
        sim.controller.commands.change_settings(changes)
        await sim.run_for(HOUR / 6)
        assert preview.destroyed_ids == launch_ids - sim.snapshot.instances.keys()
        assert len(preview.destroyed_ids) == destroyed_count
        assert preview.text.startswith(f"Destroys {destroyed_count} instance" if destroyed_count else "No instance")


async def test_operator_cancels_a_drain_while_paused_but_not_during_a_shutdown():
    async with start_running_fleet() as sim:
        commands, launch_id = sim.controller.commands, sim.running[0].launch_id
        commands.pause_launches()
        commands.retire_instance(launch_id)
        commands.start_instance(launch_id)
        assert sim.get_instance(launch_id).state is InstanceState.RUNNING

        commands.retire_instance(launch_id)
        commands.shut_down_fleet()
        assert preview_actions([Start(launch_id=launch_id, reason="r")], Actor.OPERATOR, sim.snapshot).rejections
