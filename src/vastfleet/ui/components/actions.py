"""Button handlers. An action that spends or destroys shows its effect first, and asks for confirmation."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from nicegui import ui

from vastfleet.common.errors import ConflictError, VastfleetError
from vastfleet.common.text import format_count
from vastfleet.control.services.outcomes import INTERACTIVE_WAIT_S, describe_failure, describe_unconfirmed
from vastfleet.domain.actions import Decision
from vastfleet.domain.directives import DirectiveKind
from vastfleet.domain.instance import InstanceState
from vastfleet.policy.consequences import Consequences
from vastfleet.ui.components.dialogs import (
    ConsequencePanel,
    add_dialog_buttons,
    confirm_consequences,
    open_dialog,
    render_item_list,
)
from vastfleet.ui.components.widgets import format_instance_name
from vastfleet.ui.rendering.formatting import (
    format_dph,
    format_gpus,
    format_label,
    join_parts,
)
from vastfleet.ui.rendering.tab import Tab
from vastfleet.views import previews
from vastfleet.views.instances import InstanceView, build_instance_view

MAX_ERRORS_SHOWN = 3

type Command = Callable[[], Decision | Awaitable[Decision]]


async def pause_launches(tab: Tab) -> None:
    await tab.run_command(tab.controller.commands.pause_launches, "Launches paused. Existing instances still bill.")


async def resume_launches(tab: Tab) -> None:
    preview = partial(previews.preview_resume, tab.controller.state)
    if await confirm_consequences("Resume launches?", preview, verb="Resume"):
        await tab.run_command(tab.controller.commands.resume_launches, "Launches resumed.")


async def retire_instances(tab: Tab, launch_ids: Sequence[str], *, keep_disk: bool) -> bool:
    views, verb = [_get_instance_view(tab, launch_id) for launch_id in launch_ids], "Drain" if keep_disk else "Destroy"
    subject = format_instance_name(views[0]) if len(views) == 1 else f"{len(views)} instances"
    preview = partial(previews.preview_removals, tab.controller.state, launch_ids, keep_disk=keep_disk)
    with open_dialog(f"{verb} {subject}?", render_item_list(map(_describe_instance, views))) as dialog:
        force = ui.checkbox("Force: immediately, even if it is busy or work would be late").props("dense")
        panel = ConsequencePanel(lambda: preview(force=bool(force.value)))
        force.on_value_change(panel.refresh_preview)
        add_dialog_buttons(dialog, verb, panel.verify_preview, is_destructive=True)
    if not await dialog:
        return False
    retire = partial(tab.controller.commands.retire_instance, keep_disk=keep_disk, force=bool(force.value))
    return await _run_commands(tab, [partial(retire, view.uuid) for view in views], f"{verb}ing {subject}.")


async def start_instance(tab: Tab, launch_id: str) -> None:
    view = _get_instance_view(tab, launch_id)
    name, preview = format_instance_name(view), partial(previews.preview_start, tab.controller.state, launch_id)
    if view.state is InstanceState.DRAINING:
        title, verb, success_message = f"Cancel the drain of {name}?", "Keep running", f"{name} keeps running."
    else:
        title, verb, success_message = f"Start {name}?", "Start", f"Started {name}."
    if await confirm_consequences(title, preview, verb=verb):
        await _run_commands(tab, [partial(tab.controller.commands.start_instance, launch_id)], success_message)


async def launch_offers(tab: Tab, offer_ids: Sequence[int]) -> bool:
    state = tab.controller.state
    listed = {offer.id: offer for offer in state.account.offers}
    if missing_ids := [str(offer_id) for offer_id in offer_ids if offer_id not in listed]:
        ui.notify(f"No longer available: offer {', '.join(missing_ids)}.", type="negative")
        return False
    offers, disk_gb = [listed[offer_id] for offer_id in offer_ids], state.settings.workload.disk_gb
    subject = f"offer {offers[0].id}" if len(offers) == 1 else f"{len(offers)} offers"
    preview = partial(previews.preview_launches, state, offers)
    if not await confirm_consequences(f"Launch {subject}?", preview, verb="Launch"):
        return False
    launch = tab.controller.commands.launch_instance
    commands = [partial(launch, offer.id, shown_dph=offer.compute_dph(disk_gb)) for offer in offers]
    return await _run_commands(tab, commands, f"Launched {subject}.")


async def block_machines(tab: Tab, machine_ids: Iterable[int]) -> bool:
    block = partial(tab.controller.commands.set_directive, DirectiveKind.AVOID)
    commands = [partial(block, machine_id=machine_id) for machine_id in set(machine_ids)]
    return await _run_commands(tab, commands, f"Blocked {format_count(len(commands), 'machine')}.")


async def unblock_machine(tab: Tab, machine_id: int) -> None:
    """A machine may have several blocks: its own, and one for each note with the stance `avoid`."""
    blocks = tab.controller.state.take_snapshot().get_directives(DirectiveKind.AVOID)
    revoke = tab.controller.commands.revoke_directive
    commands = [partial(revoke, block.id) for block in blocks if block.machine_id == machine_id]
    await _run_commands(tab, commands, f"Unblocked machine {machine_id}.")


async def revoke_directive(tab: Tab, directive_id: str) -> None:
    await tab.run_command(lambda: tab.controller.commands.revoke_directive(directive_id), "Directive removed.")


async def approve_proposal(tab: Tab, decision_id: str) -> None:
    await _run_commands(tab, [partial(tab.frame.supervisor.proposals.approve_proposal, decision_id)], "Approved.")


async def apply_plan(tab: Tab, plan_id: str, lines: Sequence[str]) -> None:
    def preview_plan() -> Consequences:
        return previews.preview_plan(tab.controller.state.take_snapshot())

    async def submit_plan() -> None:
        decisions = tab.controller.commands.apply_plan(plan_id)
        errors = ["A safety rule refused part of the plan"] * (len(lines) - len(decisions))
        await _report_outcomes(tab, decisions, errors, "Plan applied.")

    if await confirm_consequences("Apply the plan?", preview_plan, render_item_list(lines), verb="Apply"):
        await tab.run_command(submit_plan)


async def _run_commands(tab: Tab, commands: Sequence[Command], success_message: str) -> bool:
    """Run every one of `commands`, even after a rejection, and report the results together."""

    async def run_all() -> None:
        decisions, errors = [], []
        for command in commands:
            try:
                result = command()
                decisions.append(result if isinstance(result, Decision) else await result)
            except VastfleetError as error:
                errors.append(str(error))
            await asyncio.sleep(0)
        await _report_outcomes(tab, decisions, errors, success_message)

    return await tab.run_command(run_all)


async def _report_outcomes(tab: Tab, decisions: Sequence[Decision], errors: list[str], success_message: str) -> None:
    """Wait for vast.ai's answers. Raise ConflictError with `errors` and the failures, if there are any."""
    total_count = len(decisions) + len(errors)
    decisions = await tab.controller.actions.outcomes.wait_for_outcomes(decisions, INTERACTIVE_WAIT_S)
    if errors := errors + [describe_failure(each) for each in decisions if each.outcome == "failed"]:
        prefix = f"{len(errors)} of {total_count} failed. " if total_count > 1 else ""
        raise ConflictError(prefix + ". ".join(list(dict.fromkeys(errors))[:MAX_ERRORS_SHOWN]))
    if warning := describe_unconfirmed(decisions):
        ui.notify(warning, type="warning", multi_line=True)
    else:
        ui.notify(success_message)


def _get_instance_view(tab: Tab, launch_id: str) -> InstanceView:
    return build_instance_view(tab.controller.state.get_instance(launch_id), tab.frame.snapshot)


def _describe_instance(view: InstanceView) -> str:
    gpus, state = format_gpus(view.num_gpus, view.gpu_name), format_label(view.state) + (", busy" if view.busy else "")
    return join_parts(format_instance_name(view), gpus, state, format_dph(view.billing_dph))
