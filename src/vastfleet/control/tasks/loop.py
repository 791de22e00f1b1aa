"""The control loop, where automatic actions are decided: each pass submits those of maintenance and the planner.

It is level-triggered: a change or a timer wakes it, and it acts on the whole state, not on the change.
"""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from vastfleet.common.errors import ActionRejectedError
from vastfleet.control.services.actions import ActionService
from vastfleet.control.services.alerts import AlertService
from vastfleet.control.state import FleetState
from vastfleet.control.tasks.loop_status import LoopStatus
from vastfleet.domain.actions import Action, Launch, Retire
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.events import Actor
from vastfleet.domain.instance import HEARTBEAT_STATES, RetireCause
from vastfleet.domain.outage_detection import is_total_outage
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.planner.builder import Plan
from vastfleet.planner.plan import build_plan
from vastfleet.planner.plan_cache import can_reuse_plan
from vastfleet.policy.maintenance import get_state_timeout, plan_maintenance
from vastfleet.policy.takeover import exclude_rival_instances
from vastfleet.store.engines import StoreUnavailableError

log = logging.getLogger(__name__)

MAX_UNSENT_LAUNCHES = 10  # create requests are rate-limited, so a longer queue would go stale
MAX_ACTIONS_PER_PASS = 15
MIN_PASS_INTERVAL_S = 0.05  # so that a burst of events leaves time to serve requests

type AlertSource = Callable[[FleetSnapshot], Iterable[AlertCondition]]


class ControlLoop:
    def __init__(
        self,
        state: FleetState,
        status: LoopStatus,
        actions: ActionService,
        alerts: AlertService,
        alert_sources: Sequence[AlertSource],
        is_agent_absent: Callable[[FleetSnapshot], bool],
        expiry_handlers: Sequence[Callable[[], None]],
    ) -> None:
        """While `is_agent_absent` returns True, the planner takes over from the agent.

        Each pass first calls `expiry_handlers`, so that it never acts on a setting whose end time has passed.
        """
        self._state = state
        self._status = status
        self._actions = actions
        self._alerts = alerts
        self._alert_sources = alert_sources
        self._is_agent_absent = is_agent_absent
        self._expiry_handlers = expiry_handlers
        self._wake_event = state.create_wake_event()
        self._plan_input: tuple[int, FleetSnapshot] | None = None  # with `FleetState.version`
        self._is_planner_failing = False

    @property
    def plan(self) -> Plan | None:
        return self._status.plan

    @property
    def last_pass_at(self) -> float:
        return self._status.last_pass_at

    async def run_once(self) -> None:
        state, now, timeouts = self._state, self._state.clock.now(), self._state.settings.timeouts
        if not self.is_alive():
            state.record_interruption()
        elif state.account.listing_error and is_total_outage(state.instances.values(), now, timeouts):
            state.listening_since = state.grace_started_at = now  # rule 8: the manager's own link is down
        for handle_expiry in self._expiry_handlers:
            handle_expiry()
        self._actions.outcomes.record_failures()
        self._status.is_maintenance_failing = True  # stays set if an exception ends the pass here
        snapshot = state.take_snapshot()
        if not snapshot.grace_period_ids:
            state.grace_started_at = now
        if self._submit_actions(plan_maintenance(exclude_rival_instances(snapshot)), Actor.MAINTENANCE):
            snapshot = state.take_snapshot()
        self._status.is_maintenance_failing = False
        self._status.plan = plan = self._get_plan(snapshot)
        if self.is_planner_in_control(snapshot) and not snapshot.runtime_settings.is_shutting_down:
            self._submit_actions(self._limit_launches(plan, snapshot), Actor.PLANNER)
        self._alerts.update_alerts(snapshot, [*source(snapshot) for source in self._alert_sources])
        self._status.last_pass_at = state.clock.now()
        await state.clock.sleep(MIN_PASS_INTERVAL_S)
        await self._wake_event.wait(self._compute_wait_timeout(snapshot))

    def is_alive(self) -> bool:
        return self._status.is_alive()

    def is_planner_in_control(self, snapshot: FleetSnapshot) -> bool:
        mode = snapshot.settings.fleet.pilot
        if mode == "agent":  # the agent cannot run without the database
            return bool(self._state.store_failure) or self._is_agent_absent(snapshot)
        return mode == "planner"

    def _get_plan(self, snapshot: FleetSnapshot) -> Plan:
        """Return the cached plan or a new one. A planner exception must not stop maintenance or alerts."""
        if self.plan and not self.plan.actions and self._plan_input:
            version, previous = self._plan_input
            if version == self._state.version and can_reuse_plan(previous, snapshot):
                return self.plan
        self._plan_input = self._state.version, snapshot
        try:
            plan = build_plan(snapshot)
        except Exception as error:
            if not self._is_planner_failing:
                log.exception("The planner failed")
            self._is_planner_failing = True
            reason = f"the planner failed ({type(error).__name__}); see the log"
            return Plan(summary=reason, target_rate=None, projected_rate=snapshot.projected_capacity, blocked_by=reason)
        self._is_planner_failing = False
        return plan

    def _submit_actions(self, actions: Iterable[Action], actor: Actor) -> int:
        submitted_count = 0
        for action in actions:
            # A later pass proposes it again if it is still needed.
            with contextlib.suppress(ActionRejectedError, StoreUnavailableError):
                self._actions.submit_action(action, actor)
                submitted_count += 1
            if submitted_count >= MAX_ACTIONS_PER_PASS:
                break
        return submitted_count

    def _limit_launches(self, plan: Plan, snapshot: FleetSnapshot) -> Iterator[Action]:
        unsent_count = sum(instance.sent_at is None for instance in snapshot.instances.values())
        for action in plan.actions:
            if self._state.store_failure and isinstance(action, Retire) and action.cause is RetireCause.REPLACE:
                continue  # its replacement cannot be launched
            unsent_count += isinstance(action, Launch)
            if unsent_count > MAX_UNSENT_LAUNCHES:
                return
            yield action

    def _compute_wait_timeout(self, snapshot: FleetSnapshot) -> float:
        timeouts = snapshot.settings.timeouts
        deadlines = [snapshot.now + timeouts.heartbeat_interval]
        for instance in snapshot.instances.values():
            if instance.state in HEARTBEAT_STATES:
                deadlines.append(instance.last_contact_at + timeouts.heartbeat)
            if timeout := get_state_timeout(instance, timeouts):
                deadlines.append(instance.state_since + timeout)
        next_deadline = min(deadline for deadline in deadlines if deadline >= snapshot.now)
        return max(0.0, next_deadline - self._state.clock.now()) + 0.001
