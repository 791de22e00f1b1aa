"""Reads the provider's charges. Each reading checks for overcharges, and every hour one corrects the whole ledger."""

import asyncio
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import batched

from vastfleet.common.units import DAY, HOUR, MINUTE
from vastfleet.control.state import FleetState
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.audit import AuditResult, LedgerTotal, compute_corrections, compute_shortfall_entries
from vastfleet.domain.instance import Instance
from vastfleet.domain.ledger import LedgerEntry
from vastfleet.domain.provider import Charge, KeyRejectedError, Provider, ProviderError
from vastfleet.domain.snapshot import FleetSnapshot
from vastfleet.policy.overcharges import apply_charge, avoid_overcharging_machine
from vastfleet.store.engines import StoreUnavailableError

log = logging.getLogger(__name__)

MAX_LOOKBACK = 32 * DAY  # enough to rebuild the month's spend after the database is lost
BATCH_SIZE = 10  # a batch of charges blocks the event loop
AUDIT_BATCH_SIZE = 2  # likewise; the audit sums up to 32 days of ledger rows for each
AUDIT_INTERVAL = HOUR
LISTINGS_PER_READING = 2  # a minute by default, which is about vast.ai's reporting delay
LATE_CHARGE_WINDOW = 30 * MINUTE  # after the last destroy
LEDGER_REBUILD_TIMEOUT = HOUR  # so that unreadable charges cannot block launches for good
MAX_READING_S = 20 * MINUTE  # with its interval; a longer one spans a clock jump
MAX_FAILURE_DURATION = 30 * MINUTE  # before the alert

type _LaunchIds = Mapping[int | None, str]  # by provider instance id


class ChargeAuditTask:
    def __init__(self, state: FleetState, provider: Provider) -> None:
        self._state = state
        self._provider = provider
        self.latest_audit: AuditResult | None = None
        self._has_unrecorded_charge = False  # which only an audit can record
        self._started_at: dict[str, float] = {}  # as charged; an adopted instance is older than its record
        # The recorded dollars of ended instances that needed no correction, by the audit's start time and the charge.
        self._settled: dict[tuple[float, Charge], float] = {}
        self._failure: tuple[float, str] | None = None  # the time of the first failed reading, and the latest error

    async def run_once(self) -> None:
        state, now = self._state, self._state.clock.now()
        if state.account.listed_at is None and not state.account.listing_error:
            await state.clock.sleep(state.settings.vast.poll / 4)
            return
        destroyed = state.destroyed_instances.values()
        try:
            if self._is_audit_due():
                await self.audit_charges()
            elif state.instances or any(now - (each.destroyed_at or 0) < LATE_CHARGE_WINDOW for each in destroyed):
                await self._read_charges(self._get_oldest_start())
            self._failure = None
        except ProviderError as error:
            log.info("vast.ai's charges could not be read, so the ledger stays an estimate: %s", error)
            self._failure = self._failure[0] if self._failure else now, str(error)
            if isinstance(error, KeyRejectedError):  # without the scope billing_read, no audit will ever succeed
                self._end_ledger_rebuild()
        await state.clock.sleep(LISTINGS_PER_READING * state.settings.vast.poll)
        if state.account.is_ledger_incomplete and not (state.account.listing_error or state.store_failure):
            rebuild_s = state.account.ledger_rebuild_s + min(state.clock.now() - now, MAX_READING_S)
            state.update_account(ledger_rebuild_s=rebuild_s)
            if rebuild_s > LEDGER_REBUILD_TIMEOUT:
                self._end_ledger_rebuild()

    def get_alert_conditions(self, snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
        if self._failure and snapshot.now - self._failure[0] > MAX_FAILURE_DURATION and snapshot.is_listing_fresh:
            message = f"vast.ai's charges cannot be read ({self._failure[1]}), so the limits count only listed prices."
            yield AlertCondition("charges_unknown", "warning", message)

    def _is_audit_due(self) -> bool:
        state = self._state
        # `is_billing_unconfirmed` needs the first listing, and a failed store lacks the latest entries.
        if state.account.listed_at is None or state.store_failure:
            return False
        is_expired = self.latest_audit is not None and state.clock.now() - self.latest_audit.at >= AUDIT_INTERVAL
        return is_expired or self._has_unrecorded_charge or self._needs_full_history(state.instances.values())

    def _needs_full_history(self, instances: Iterable[Instance]) -> bool:
        is_rebuilding = self.latest_audit is None or self._state.account.is_ledger_incomplete
        return is_rebuilding or any(each.is_adopted and each.charges is None for each in instances)

    async def audit_charges(self) -> None:
        state, now = self._state, self._state.clock.now()
        known = self._get_known_instances()
        since, last_audit_at = self._get_oldest_start(), self.latest_audit.at if self.latest_audit else 0.0
        if self._needs_full_history(known):
            since = min(since, (now - MAX_LOOKBACK) // DAY * DAY)
        # The ledger is final up to each instance's last reading before a restart.
        recorded_until = {each.launch_id: _get_recorded_until(each) for each in known}
        audited_at = {launch_id: until and (last_audit_at or until) for launch_id, until in recorded_until.items()}
        charges = await self._read_charges(since)
        launch_ids = {instance.provider_instance_id: instance.launch_id for instance in self._get_known_instances()}
        self._settled = {key: self._settled[key] for each in charges if (key := (since, each)) in self._settled}
        charged, recorded = sum(charge.total for _, charge in self._settled), sum(self._settled.values())
        unsettled = [charge for charge in charges if (since, charge) not in self._settled]
        for batch in batched(unsettled, AUDIT_BATCH_SIZE, strict=False):
            result = self._correct_ledger(batch, launch_ids, audited_at, since)
            charged, recorded = charged + result.charged, recorded + result.recorded
            await asyncio.sleep(0)
        self.latest_audit, self._has_unrecorded_charge = AuditResult(state.clock.now(), charged, recorded), False
        # An instance with no record may be missing from the listing, or have late charges.
        recent = (each for each in charges if now - (each.ended_at or now) <= LATE_CHARGE_WINDOW)
        if all(each.provider_instance_id in launch_ids for each in recent if state.identity.parse_label(each.label)):
            self._end_ledger_rebuild()
        if state.instances:
            state.notify_change()

    def _end_ledger_rebuild(self) -> None:
        """Allow the launches that wait after the loss of records."""
        if self._state.account.is_ledger_incomplete:
            self._state.update_account(is_ledger_incomplete=False, ledger_rebuild_s=0.0)
            self._state.notify_change()

    def _get_known_instances(self) -> list[Instance]:
        return [*self._state.destroyed_instances.values(), *self._state.instances.values()]

    def _get_oldest_start(self) -> float:
        known = self._get_known_instances()
        self._started_at = {each.launch_id: self._started_at.get(each.launch_id, each.created_at) for each in known}
        return min(self._started_at.values(), default=self._state.clock.now()) // DAY * DAY

    async def _read_charges(self, since: float) -> Sequence[Charge]:
        """Apply the charges of known instances. This reads no table, so it works while the store is down."""
        state = self._state
        charges = await self._provider.get_charges(since, state.clock.now())
        by_provider_id = {charge.provider_instance_id: charge for charge in charges}
        changed: list[tuple[str, Charge]] = []
        for each in self._get_known_instances():
            if charge := by_provider_id.get(each.provider_instance_id or 0):
                self._started_at[each.launch_id] = min(charge.started_at or math.inf, each.created_at)
                if each.charges is None or each.charges.charged != charge.total:
                    changed.append((each.launch_id, charge))
        for batch in batched(changed, BATCH_SIZE, strict=False):
            snapshot = state.take_snapshot()  # an instance may have changed since the previous batch
            for launch_id, charge in batch:
                if instance := state.instances.get(launch_id) or state.destroyed_instances.get(launch_id):
                    self._apply_charge(instance, charge, snapshot)
            await asyncio.sleep(0)
        return charges

    def _apply_charge(self, instance: Instance, charge: Charge, snapshot: FleetSnapshot) -> None:
        state = self._state
        updated = apply_charge(instance, charge, snapshot)
        entries: Sequence[LedgerEntry] = ()
        if state.is_billing_unconfirmed(instance):
            self._has_unrecorded_charge = True
        elif instance.charges or not instance.is_adopted:
            since = _get_recorded_until(instance)
            entries = compute_shortfall_entries(updated, charge, state.settings.workload, since, snapshot.now)
        changes = avoid_overcharging_machine(instance, updated, snapshot)
        if entries or changes or instance.destroyed_at is not None:
            state.commit(updated, *entries, *changes, notify=bool(entries or changes))
        else:
            state.update_in_memory(updated)

    def _correct_ledger(
        self, charges: Sequence[Charge], launch_ids: _LaunchIds, audited_at: Mapping[str, float], since: float
    ) -> AuditResult:
        state, now = self._state, self._state.clock.now()
        last_audit_at = self.latest_audit.at if self.latest_audit else 0.0
        charged_ids = [launch_ids.get(charge.provider_instance_id) for charge in charges]
        billing = [state.instances[launch_id] for launch_id in charged_ids if launch_id in state.instances]
        state.commit(*billing, notify=False)  # records their usage, so that the ledger is as current as the charges
        if state.store_failure:
            raise StoreUnavailableError(state.store_failure)
        matches = [(charge, *match) for charge in charges if (match := self._match_charge(charge, launch_ids, since))]
        totals = state.store.ledger.get_totals_by_instance(since, [launch_id for _, launch_id, _ in matches])
        changes: list[LedgerEntry | Instance] = []
        charged = recorded = 0.0
        for charge, launch_id, instance in matches:
            total = totals.get(launch_id, LedgerTotal())
            valid_until = audited_at.get(launch_id, last_audit_at)
            if instance and state.is_billing_unconfirmed(instance):
                valid_until = instance.usage.until
            if instance and instance.is_adopted and launch_id in state.instances:
                # The ledger may have rows that are older than its record. `commit` continues from the usage in memory.
                instance = replace(instance, usage=replace(instance.usage, dollars=total.dollars))
                state.update_in_memory(instance)
            entries = compute_corrections(launch_id, charge, total, instance, valid_until, now)
            changes += [*entries, instance] if instance and (entries or instance.is_adopted) else entries
            if not entries and instance and now - (instance.destroyed_at or now) > LATE_CHARGE_WINDOW:
                self._settled[since, charge] = total.dollars
            charged += charge.total
            recorded += total.dollars
        state.commit(*changes, notify=False)
        return AuditResult(now, charged, recorded)

    def _match_charge(self, charge: Charge, launch_ids: _LaunchIds, since: float) -> tuple[str, Instance | None] | None:
        """Return the launch id and instance of `charge`, or None if it is not this fleet's or began before `since`."""
        state, known_id = self._state, launch_ids.get(charge.provider_instance_id)
        label_id = state.identity.parse_label(charge.label)
        if label_id is None:
            return None
        instance = state.get_instance(known_id) if known_id else state.store.find_instance(charge.provider_instance_id)
        if instance is None and (launch := state.store.find_instance(label_id)):
            has_ended = state.clock.now() - (charge.ended_at or math.inf) > LATE_CHARGE_WINDOW
            if not (has_ended and launch.provider_instance_id is None and launch.destroyed_at is not None):
                return None  # the create is unconfirmed; its whole cost is recorded once a listing shows it
        started_at = min(charge.started_at or since, instance.created_at if instance else since)
        return None if started_at < since else (instance.launch_id if instance else label_id, instance)


def _get_recorded_until(instance: Instance) -> float:
    """Return the time of the last reading of its charges, or 0 if the ledger lacks the cost from before an adoption."""
    charges = instance.charges
    if charges is None or (instance.is_adopted and instance.usage.dollars < charges.charged / 2):
        return 0.0
    return charges.at
