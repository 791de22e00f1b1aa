"""The campaign page: a quote for a number of proofs by a deadline, the commitment to it, and its progress."""

import asyncio
from datetime import UTC, datetime

from nicegui import ui

from vastfleet.common.amounts import parse_budget, parse_proof_count
from vastfleet.common.deadlines import parse_deadline
from vastfleet.common.errors import ConflictError, VastfleetError
from vastfleet.common.text import format_count
from vastfleet.domain.campaign import CampaignState
from vastfleet.ui.components.dialogs import ask_confirmation, render_sentences
from vastfleet.ui.components.layout import open_page
from vastfleet.ui.rendering import nodes
from vastfleet.ui.rendering.formatting import (
    capitalize_first,
    format_dollars,
    format_dph,
    format_label,
    format_seconds,
    format_time,
)
from vastfleet.ui.rendering.frames import Frame, FrameProvider
from vastfleet.ui.rendering.nodes import Node, Tone, h
from vastfleet.ui.rendering.tab import Tab, add_container, add_form_button, add_text_input
from vastfleet.views.campaigns import CampaignView, build_campaign_view
from vastfleet.views.quotes import QuoteReport, QuoteView, build_quote_report

_STATE_TONES: dict[CampaignState, Tone] = {
    CampaignState.ACTIVE: "info",
    CampaignState.DONE: "good",
    CampaignState.OVERDUE: "warn",
    CampaignState.BUDGET_REACHED: "bad",
}


def build_page(frames: FrameProvider) -> None:
    with open_page(frames, "Campaign") as tab:
        tab.add_region(_render_campaign, cancel=lambda _: _cancel_campaign(tab))
        _QuoteForm(tab)


class _QuoteForm:
    """A campaign starts from the quote that is shown, whatever the fields have been changed to since."""

    def __init__(self, tab: Tab) -> None:
        self._tab = tab
        self._report: QuoteReport | None = None
        self._budget = 0.0
        self._error = ""
        with add_container("card stack", "section"):
            tab.add_region(lambda _: h("", h("h2", "Quote"), h("p.sub", "At current prices. It rents nothing.")))
            with add_container("form-row"):
                self._fields = [
                    add_text_input(label, placeholder=example).props(f'label="{label}" stack-label maxlength=100')
                    for label, example in (
                        ("Proofs", "5000"),
                        ("Deadline, UTC", "3d, or 2027-03-01 18:00"),
                        ("Budget, $", "the top of the range"),
                    )
                ]
                for field in self._fields:
                    field.on("keydown.enter", self._request_quote)
                add_form_button("Get a quote", self._request_quote)
            tab.add_region(self._render_quote, start=lambda _: self._start_campaign())

    async def _request_quote(self) -> None:
        proofs_text, deadline_text, budget_text = ((field.value or "").strip() for field in self._fields)
        try:
            proof_count = parse_proof_count(proofs_text)
            budget = parse_budget(budget_text) if budget_text else None
            snapshot = self._tab.controller.campaigns.take_priced_snapshot()
            duration_s = parse_deadline(deadline_text, datetime.fromtimestamp(snapshot.now, UTC), "the deadline")
            report = await asyncio.to_thread(build_quote_report, snapshot, proof_count, duration_s)
        except VastfleetError as error:
            self._report, self._error = None, capitalize_first(str(error))
        else:
            self._report, self._budget, self._error = report, report.cost_high if budget is None else budget, ""
        self._tab.update_page()

    def _render_quote(self, _: Frame) -> Node:
        if (report := self._report) is None:
            return nodes.render_banner("bad", self._error) if self._error else nodes.HIDDEN
        fields = {
            f"{report.proofs:,} proofs by {_format_deadline(report.deadline)}": h("b", _describe_cost(report)),
            "Peak": _describe_peak(report),
            "On your own hosts": f"{report.owned_proofs:,} proofs" if report.owned_proofs else None,
            "Limited by": report.binding_limit,
            "Budget": format_dollars(self._budget) if report.feasible else None,
        }
        alternatives = {
            f"Within {format_seconds(each.duration_s)}": _describe_cost(each) for each in report.alternatives
        }
        start = nodes.render_button("Start this campaign", "start", classes="solid") if report.feasible else None
        return h(
            ".columns.two",
            nodes.render_section("This deadline", nodes.render_fields(fields), h(".buttons", start)),
            nodes.render_section("Other deadlines", nodes.render_fields(alternatives)),
        )

    async def _start_campaign(self) -> None:
        if (report := self._report) is None:
            return
        tab, campaigns = self._tab, self._tab.controller.campaigns
        try:  # prices and limits may have changed since `report`
            quote, budget = await campaigns.prepare_campaign(report.proofs, report.deadline, self._budget)
        except VastfleetError as error:
            ui.notify(capitalize_first(str(error)), type="negative", multi_line=True)
            return
        view = QuoteView.from_quote(quote, report.deadline)
        sentences = render_sentences(
            [
                f"The fleet paces {report.proofs:,} proofs to finish by {_format_deadline(report.deadline)}.",
                f"The cost is {_describe_cost(view)}, with a peak of {_describe_peak(view)}.",
                f"The budget is {format_dollars(budget)}. Before it is exceeded, the fleet destroys every instance,"
                " and rents none for any work until you start a new campaign or cancel this one.",
            ]
        )
        if not await ask_confirmation("Start this campaign?", sentences, verb="Start"):
            return
        if await tab.run_command(
            lambda: campaigns.start_campaign(report.proofs, report.deadline, budget), "Campaign started."
        ):
            self._report = None


async def _cancel_campaign(tab: Tab) -> None:
    state = tab.controller.state
    if (campaign := state.runtime_settings.campaign) is None:
        return
    remaining = format_count(max(0, campaign.proof_count - round(campaign.completed_count)), "proof")
    max_wait = format_seconds(state.settings.demand.max_wait)
    sentences = [
        f"The remaining {remaining} become ordinary work, due within {max_wait} of being queued.",
        f"The budget of {format_dollars(campaign.budget)} ends, so spend may rise to the limit of"
        f" {format_dph(state.settings.limits.max_spend_per_hour)}.",
    ]

    def cancel_shown_campaign() -> None:
        if (current := state.runtime_settings.campaign) and current.started_at != campaign.started_at:
            raise ConflictError("another campaign has started since this one was shown")
        tab.controller.campaigns.cancel_campaign()

    if await ask_confirmation("End the campaign?", render_sentences(sentences), verb="End", is_destructive=True):
        await tab.run_command(cancel_shown_campaign, "Campaign cancelled.")


def _render_campaign(frame: Frame) -> Node:
    if (campaign := frame.snapshot.runtime_settings.campaign) is None:
        return nodes.render_heading("Campaign", "A commitment to a number of proofs by a deadline, with a budget.")
    view = build_campaign_view(campaign, frame.snapshot, frame.controller.loop.plan)
    cancel = nodes.render_button("End the campaign", "cancel", classes="danger") if view.ended_at is None else None
    pill = nodes.render_pill(format_label(view.state), _STATE_TONES.get(view.state, ""))
    heading = nodes.render_heading("Campaign", pill, f"started {_format_deadline(view.started_at)}", aside=cancel)
    return h(".stack.loose", heading, _render_progress(view, frame.now))


def _render_progress(view: CampaignView, now: float) -> Node:
    ready = None if view.ready is None else f"{view.ready:,} queued or running"
    forecast = "" if view.forecast_cost is None else f", forecast {format_dollars(view.forecast_cost)}"
    if view.ended_at is not None:
        finish = f"ended {_format_deadline(view.ended_at)}"
    else:
        finish = f"forecast {_format_deadline(view.forecast_finish)}" if view.forecast_finish else "finish unknown"
    elapsed_fraction = ((view.ended_at or now) - view.started_at) / (view.deadline - view.started_at)
    return h(
        ".stats",
        nodes.render_stat(
            "Proofs",
            f"{view.completed:,}",
            f"of {view.proofs:,}",
            ready,
            nodes.render_meter(view.completed / view.proofs),
        ),
        nodes.render_stat(
            "Spent",
            format_dollars(view.spent),
            f"of {format_dollars(view.budget)}",
            f"quoted {format_dollars(view.expected_cost)}{forecast}",
            nodes.render_meter(view.spent / view.budget if view.budget else 0.0),
        ),
        nodes.render_stat("Deadline", format_time(view.deadline), "UTC", finish, nodes.render_meter(elapsed_fraction)),
    )


def _describe_cost(quote: QuoteView) -> str:
    if not quote.feasible:
        return f"not feasible: about {quote.achievable_proofs:,} proofs are"
    cost_range = f"{format_dollars(quote.cost_low)} to {format_dollars(quote.cost_high)}"
    return f"about {format_dollars(quote.expected_cost)} ({cost_range})"


def _describe_peak(quote: QuoteView) -> str:
    return f"{format_count(quote.peak_instances, 'instance')} at {format_dph(quote.peak_dph)}"


def _format_deadline(at: float) -> str:
    return f"{format_time(at)} UTC"
