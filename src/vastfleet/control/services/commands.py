"""The commands that the API, the CLI, the dashboard and the agent share. Most submit an action to `actions`."""

import contextlib
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from vastfleet.common.errors import ActionRejectedError, ConflictError, SettingsError
from vastfleet.common.local_time import format_local_time
from vastfleet.common.text import to_single_line
from vastfleet.config.settings.parse import (
    LIVE_SETTINGS,
    apply_overrides,
    format_live_value,
    get_live_values,
    validate_live_key,
)
from vastfleet.control.services.actions import ActionService
from vastfleet.control.services.recovery import RecoveryService
from vastfleet.control.state import FleetState
from vastfleet.domain.actions import Decision, Retire, RevokeDirective, SetDirective, Start
from vastfleet.domain.directives import Directive, DirectiveKind
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import RetireCause
from vastfleet.domain.provider import Offer
from vastfleet.domain.runtime_settings import FleetMode, Revert
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.planner.plan import build_plan
from vastfleet.policy import effects
from vastfleet.store.engines import StoreUnavailableError

DEFAULT_REASON = "the operator asked for it"
_MODE_VERBS = {"running": "resumed launches", "paused": "paused launches", "shutdown": "is shutting the fleet down"}

type OfferFinder = Callable[[int, float | None], Awaitable[Offer]]


def compute_plan_id(plan: Plan, snapshot: FleetSnapshot) -> str:
    """Return a hash of the plan's actions, by which `apply_plan` detects a change since the plan was displayed."""
    summaries = "\n".join(effects.describe_action(action, snapshot) for action in plan.actions)
    return hashlib.sha256(summaries.encode()).hexdigest()[:12]


class CommandService:
    """A command that raises VastfleetError has changed nothing."""

    def __init__(
        self, state: FleetState, actions: ActionService, find_offer: OfferFinder, recovery: RecoveryService | None
    ) -> None:
        self._recovery = recovery
        self._state = state
        self._actions = actions
        self._find_offer = find_offer

    async def launch_instance(
        self,
        offer_id: int,
        *,
        shown_dph: float | None = None,
        actor: Actor = Actor.OPERATOR,
        reason: str = DEFAULT_REASON,
    ) -> Decision:
        offer = await self._find_offer(offer_id, shown_dph)
        while self._state.account.listed_at is None and not self._state.account.listing_error:
            await self._state.clock.sleep(0.1)  # the guard needs the result of the first listing
        (estimate,) = estimate_offers(self._state.take_snapshot(), [offer])
        return self._actions.submit_action(estimate.build_launch(to_single_line(reason)), actor)

    def retire_instance(
        self,
        key: str | int,
        *,
        keep_disk: bool = False,
        force: bool = False,
        actor: Actor = Actor.OPERATOR,
        reason: str = DEFAULT_REASON,
    ) -> Decision:
        instance = self._state.get_instance(key)
        if instance.destroyed_at is not None:
            raise ConflictError(f"{instance.name} is already destroyed")
        launch_id, reason = instance.launch_id, to_single_line(reason)
        retire = Retire(launch_id=launch_id, cause=RetireCause.REQUEST, reason=reason, keep_disk=keep_disk, force=force)
        return self._actions.submit_action(retire, actor)

    def start_instance(
        self, key: str | int, *, actor: Actor = Actor.OPERATOR, reason: str = DEFAULT_REASON
    ) -> Decision:
        start = Start(launch_id=self._state.get_instance(key).launch_id, reason=to_single_line(reason))
        return self._actions.submit_action(start, actor)

    def apply_plan(self, expected_plan_id: str | None = None) -> list[Decision]:
        """Submit the plan's actions as the planner, so that approval grants none of the operator's exemptions."""
        snapshot = self._state.take_snapshot()
        plan = build_plan(snapshot)
        if expected_plan_id is not None and expected_plan_id != compute_plan_id(plan, snapshot):
            raise ConflictError("the plan has changed since it was shown; review it again")
        decisions, rejections = [], []
        for action in plan.actions:
            try:
                decisions.append(self._actions.submit_action(action, Actor.PLANNER))
            except ActionRejectedError as rejection:
                rejections.append(rejection)
        if rejections and not decisions:
            raise rejections[0]
        return decisions

    def set_directive(
        self,
        kind: DirectiveKind,
        *,
        reason: str = DEFAULT_REASON,
        duration_s: float | None = None,
        proofs_hr: float | None = None,
        instance: str | int | None = None,
        machine_id: int | None = None,
        actor: Actor = Actor.OPERATOR,
    ) -> Decision:
        now = self._state.clock.now()
        directive = Directive(
            id=self._state.generate_id(),
            kind=kind,
            author=actor,
            reason=to_single_line(reason),
            at=now,
            expires_at=None if duration_s is None else now + duration_s,
            proofs_hr=proofs_hr,
            launch_id=None if instance is None else self._state.get_instance(instance).launch_id,
            machine_id=machine_id,
        )
        return self._actions.submit_action(SetDirective(directive=directive, reason=directive.reason), actor)

    def revoke_directive(
        self, directive_id: str, *, actor: Actor = Actor.OPERATOR, reason: str = DEFAULT_REASON
    ) -> Decision:
        revoke = RevokeDirective(directive_id=directive_id, reason=to_single_line(reason))
        return self._actions.submit_action(revoke, actor)

    def change_settings(
        self,
        changes: Mapping[str, Any],
        reverts: Mapping[str, Revert[Any]] | None = None,
        actor: Actor = Actor.OPERATOR,
    ) -> None:
        """Override live settings, until their `reverts`. A value of None restores the value in the settings file."""
        for key in changes:
            validate_live_key(key)
        runtime_settings, reverts = self._state.runtime_settings, reverts or {}
        overrides = runtime_settings.merge_overrides(changes)
        before = get_live_values(self._state.settings)
        after = get_live_values(settings := apply_overrides(self._state.file_settings, overrides))
        summaries = [
            f"{key} from {format_live_value(self._state.settings, key)} to {format_live_value(settings, key)}"
            + _format_end(reverts.get(key))
            for key in changes
        ]
        other_reverts = {key: each for key, each in runtime_settings.override_reverts.items() if key not in changes}
        self._update_runtime_settings(
            f"changed {', '.join(summaries)}",
            actor,
            must_store=not all(_is_tightened(key, before[key], after[key]) for key in changes),
            overrides={key: after[key] for key in overrides},
            override_reverts={**other_reverts, **reverts},
        )
        self._discard_filtered_offers()

    def pause_launches(self, until: float | None = None) -> None:
        self._enter_mode("shutdown" if self._state.runtime_settings.is_shutting_down else "paused", until)

    def resume_launches(self, until: float | None = None) -> None:
        self._enter_mode("running", until)

    def shut_down_fleet(self, until: float | None = None) -> None:
        """Make maintenance drain and destroy every instance, including any listed later, until `resume_launches`."""
        self._enter_mode("shutdown", until)

    def set_fleet_mode(
        self, mode: FleetMode, revert: Revert[FleetMode] | None = None, actor: Actor = Actor.OPERATOR
    ) -> None:
        self._update_runtime_settings(
            _MODE_VERBS[mode] + _format_end(revert),
            actor,
            must_store=mode == "running",
            is_paused=mode != "running",
            is_shutting_down=mode == "shutdown",
            is_takeover_pending=mode != "running" and self._state.runtime_settings.is_takeover_pending,
            mode_revert=revert,
        )

    def apply_due_reverts(self) -> None:
        """End each timed change whose end time has passed. During a database outage, a later call retries."""
        runtime_settings, now = self._state.runtime_settings, self._state.clock.now()
        if values := {key: each.value for key, each in runtime_settings.override_reverts.items() if each.at <= now}:
            # SettingsError: the settings file has changed, so that an earlier value is invalid.
            with contextlib.suppress(StoreUnavailableError, SettingsError):
                self.change_settings(values, actor=Actor.MAINTENANCE)
        revert = runtime_settings.mode_revert
        if revert and revert.at <= now and not runtime_settings.is_takeover_pending:
            with contextlib.suppress(StoreUnavailableError):
                self.set_fleet_mode(revert.value, actor=Actor.MAINTENANCE)

    def _enter_mode(self, mode: FleetMode, until: float | None) -> None:
        self.set_fleet_mode(mode, self._state.runtime_settings.build_mode_revert(mode, until))

    def _discard_filtered_offers(self) -> None:
        """Apply changed offer filters before the next plan, which does not wait for a search."""
        workload, offers = self._state.settings.workload, self._state.account.offers
        matching = [offer for offer in offers if offer.matches_filters(workload.gpu_names, workload.countries)]
        if len(matching) < len(offers):
            self._state.update_account(offers=matching)

    def _update_runtime_settings(self, description: str, actor: Actor, *, must_store: bool, **changes: Any) -> None:
        state, subject = self._state, "The operator" if actor is Actor.OPERATOR else "At the end time, the manager"
        if (updated := replace(state.runtime_settings, **changes)) != state.runtime_settings:
            event = Event(at=state.clock.now(), kind="settings", actor=actor, message=f"{subject} {description}")
            if "overrides" in changes:  # each time must increase, even if another replica's clock is ahead
                updated = replace(updated, overrides_changed_at=max(event.at, updated.overrides_changed_at + 0.001))
            else:
                updated = replace(updated, pause_changed_at=max(event.at, updated.pause_changed_at + 0.001))
            state.commit(updated, event, must_store=must_store)
            if self._recovery:
                self._recovery.save_marker()


def _format_end(revert: Revert[Any] | None) -> str:
    return f" until {format_local_time(revert.at)}" if revert else ""


def _is_tightened(key: str, old_value: Any, new_value: Any) -> bool:
    """Return True if the change of a live setting cannot increase spend. None means no limit."""
    if LIVE_SETTINGS[key] != "limits" and key != "target_proofs_hr":
        return False
    return old_value is None or (new_value is not None and new_value <= old_value)
