"""Pending approvals: the agent's proposals, and the plan when the control mode is `operator`."""

from functools import partial

from vastfleet.ui.components import actions
from vastfleet.ui.rendering.formatting import capitalize_first
from vastfleet.ui.rendering.frames import Frame
from vastfleet.ui.rendering.nodes import Node, h, render_button, render_icon
from vastfleet.ui.rendering.tab import Tab
from vastfleet.views.plan import build_plan_view


def add_approvals(tab: Tab) -> None:
    proposals = tab.frame.supervisor.proposals
    tab.add_region(
        _render_approvals,
        approve=partial(actions.approve_proposal, tab),
        decline=lambda key: tab.run_command(partial(proposals.decline_proposal, key), "Declined."),
        apply=lambda plan: actions.apply_plan(tab, *plan),
    )


def _render_approvals(frame: Frame) -> Node:
    proposals = [
        _render_proposal(
            decision.id,
            f"The {decision.actor} proposes to {decision.summary}",
            [" ".join(decision.effects), f"The model's reason: {decision.action.reason}"],
            render_button("Decline", "decline", decision.id),
            render_button("Approve", "approve", decision.id, classes="solid"),
        )
        for decision in frame.supervisor.proposals.get_pending()
    ]
    if frame.summary.control_mode == "operator":
        plan = frame.cache.get_view("plan", lambda: build_plan_view(frame.controller))
        if lines := [f"{capitalize_first(each.action)}: {each.reason}" for each in plan.actions]:
            button = render_button("Apply the plan", "apply", (plan.id, lines), classes="solid")
            proposals.append(_render_proposal("plan", "The plan needs your approval", lines, button))
    return h(".stack", *proposals, hidden=not proposals)


def _render_proposal(key: str, title: str, lines: list[str], *buttons: Node) -> Node:
    text = h(".grow", h("b", title), *(h(".sub", line) for line in lines))
    return h(".banner.info.proposal", render_icon("pending_actions"), text, h(".buttons", *buttons), key=key)
