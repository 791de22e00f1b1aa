"""Compares an instance's listed prices and its charges with the offer that it was rented at (rule 3)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from vastfleet.common.text import to_single_line
from vastfleet.common.units import BILLING_MONTH_HOURS, DAY, HOUR
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.domain.alerts import AlertCondition
from vastfleet.domain.billing import ChargeBalance, Overcharge, Prices
from vastfleet.domain.budget import compute_committed_dph, compute_total_download_gb, compute_traffic_dph
from vastfleet.domain.directives import Directive, DirectiveKind
from vastfleet.domain.events import Actor, Event
from vastfleet.domain.instance import INACTIVE_STATES, Instance, InstanceState
from vastfleet.domain.ledger import compute_traffic_gb
from vastfleet.domain.provider import Charge, ProviderInstance
from vastfleet.domain.snapshot import FleetSnapshot

TOLERANCE = 0.25  # the fraction by which prices and charges may exceed the offer
STOPPED_TOLERANCE = 1.5  # vast.ai may charge more for a stopped disk
TOTAL_PRICE_TOLERANCE = 0.05  # by which a row's total may exceed the sum of its parts before it replaces them
MIN_PRICE_RISE_DPH = 0.01
MIN_EXCESS = 0.25  # dollars
MIN_DOWNLOAD_ALLOWANCE_GB = 100  # for a repeated download, or one that the settings understate
UPLOAD_GB_PER_HOUR = 0.05  # proofs, logs and heartbeats
DOWNLOAD_AMORTIZATION_H = 8
AVOID_DURATION = 7 * DAY
ALERT_DURATION = 6 * HOUR


def apply_listed_prices(instance: Instance, row: ProviderInstance, snapshot: FleetSnapshot) -> Instance:
    """Replace each price that `row` lists, and record an overcharge. Return `instance` itself if nothing changed."""
    previous, listed = _get_prices(instance), _get_listed_prices(instance, row)
    offered, before = instance.offered_prices or previous, instance
    if not offered.gpu_dph:
        offered = offered._replace(gpu_dph=listed.gpu_dph)
    if (offered, listed) != (instance.offered_prices, previous):
        offer = replace(
            instance.offer, storage_cost=listed.storage_cost, down_cost=listed.down_cost, up_cost=listed.up_cost
        )
        instance = replace(instance, offered_prices=offered, gpu_dph=listed.gpu_dph, is_bid=listed.is_bid, offer=offer)
    if instance.overcharge or listed == offered:
        return instance
    # Unchanged prices are compared again, since a pending download dilutes a rise.
    is_stopped = instance.state in INACTIVE_STATES or (instance.has_reached_running and not row.is_billing_gpu)
    workload = snapshot.settings.workload
    if not _is_above_offer(instance, offered, workload, is_stopped=is_stopped):
        return instance
    # Only the charges will tell when the price rose, so launches assume the earliest time.
    unseen_h = (snapshot.now - (snapshot.account.listed_at or instance.usage.until)) / HOUR
    rise_dph = compute_committed_dph(instance, workload) - compute_committed_dph(before, workload)
    reason, dollars = _describe_price_rise(offered, listed), max(0.0, rise_dph * unseen_h)
    return replace(instance, overcharge=Overcharge(at=snapshot.now, reason=reason, dollars=dollars))


def _get_prices(instance: Instance) -> Prices:
    offer = instance.offer
    return Prices(
        gpu_dph=instance.gpu_dph,
        storage_cost=offer.storage_cost,
        down_cost=offer.down_cost,
        up_cost=offer.up_cost,
        is_bid=instance.is_bid,
    )


def _get_listed_prices(instance: Instance, row: ProviderInstance) -> Prices:
    offer, listed = instance.offer, row.prices
    storage_cost = offer.storage_cost if listed.storage_cost is None else listed.storage_cost
    is_bid = instance.is_bid and listed.is_bid is not False
    # 0 is the price of a stopped GPU.
    gpu_dph = listed.gpu_dph or (instance.gpu_dph if is_bid == instance.is_bid else offer.gpu_dph)
    remainder_dph = (listed.total_dph or 0.0) - instance.disk_gb * storage_cost / BILLING_MONTH_HOURS
    is_total_higher = remainder_dph > (1 + TOTAL_PRICE_TOLERANCE) * gpu_dph + MIN_PRICE_RISE_DPH
    return Prices(
        gpu_dph=remainder_dph if is_total_higher else gpu_dph,
        storage_cost=storage_cost,
        down_cost=offer.down_cost if listed.down_cost is None else listed.down_cost,
        up_cost=offer.up_cost if listed.up_cost is None else listed.up_cost,
        is_bid=is_bid,
    )


def _is_above_offer(instance: Instance, offered: Prices, workload: WorkloadSettings, *, is_stopped: bool) -> bool:
    listed = _get_prices(instance)
    if offered.is_bid and not listed.is_bid and listed.gpu_dph > offered.gpu_dph + MIN_PRICE_RISE_DPH:
        return True
    pending_gb = max(0.0, compute_total_download_gb(instance, workload) - instance.usage.downloaded_gb)
    down_gb_per_hour = compute_traffic_gb(instance.rate, workload) + pending_gb / DOWNLOAD_AMORTIZATION_H

    def compute_disk_dph(prices: Prices) -> float:
        return instance.disk_gb * prices.storage_cost / BILLING_MONTH_HOURS

    def compute_total_dph(prices: Prices) -> float:
        traffic_dph = down_gb_per_hour * prices.down_cost + UPLOAD_GB_PER_HOUR * prices.up_cost
        return prices.gpu_dph + compute_disk_dph(prices) + traffic_dph

    def is_above(compute_dph: Callable[[Prices], float], tolerance: float) -> bool:
        return compute_dph(listed) > (1 + tolerance) * compute_dph(offered) + MIN_PRICE_RISE_DPH

    if not is_stopped:
        return is_above(compute_total_dph, TOLERANCE)
    # It pays only for its disk, but without a bid its scheduled start bills the GPU even if the manager is gone.
    is_gpu_above = not listed.is_bid and is_above(lambda prices: prices.gpu_dph, STOPPED_TOLERANCE)
    return is_gpu_above or is_above(compute_disk_dph, STOPPED_TOLERANCE)


def _describe_price_rise(offered: Prices, listed: Prices) -> str:
    rises = ", and ".join(
        f"its {name} price is ${price:.4g}{unit}, against ${offered_price:.4g}{unit} offered"
        for name, unit, offered_price, price in (
            ("GPU", "/h", offered.gpu_dph, listed.gpu_dph),
            ("disk", "/GB/month", offered.storage_cost, listed.storage_cost),
            ("download", "/GB", offered.down_cost, listed.down_cost),
            ("upload", "/GB", offered.up_cost, listed.up_cost),
        )
        if price > offered_price
    )
    return f"its bid is billed on demand: {rises}" if offered.is_bid and not listed.is_bid else rises


def apply_charge(instance: Instance, charge: Charge, snapshot: FleetSnapshot) -> Instance:
    """Update the charge balance with a new total, and record an overcharge."""
    balance, workload = _update_balance(instance, charge, snapshot), snapshot.settings.workload
    allowance_gb = max(MIN_DOWNLOAD_ALLOWANCE_GB, workload.image_gb + workload.get_download_gb(instance.proof_kind))
    instance = replace(instance, charges=balance)
    if instance.overcharge or balance.excess <= MIN_EXCESS + allowance_gb * instance.offer.down_cost:
        return instance
    items = f"GPU ${charge.gpu:.2f}, disk ${charge.disk:.2f}, traffic ${charge.traffic:.2f}"
    reason = (
        f"it was charged ${charge.total:.2f} ({items}), at least ${balance.excess:.2f} more than its prices explain"
    )
    return replace(instance, overcharge=Overcharge(at=snapshot.now, reason=reason, dollars=balance.excess))


def _update_balance(instance: Instance, charge: Charge, snapshot: FleetSnapshot) -> ChargeBalance:
    """The expected cost is an upper bound that does not use the ledger, so late charges leave no excess."""
    now, workload = snapshot.now, snapshot.settings.workload
    download_gb = compute_total_download_gb(instance, workload)
    if instance.charges is None and instance.is_adopted:
        # Its past prices are unknown, so its past has no excess. Charges for that time may still arrive.
        age_h = (now - (charge.started_at or instance.created_at - DAY)) / HOUR
        max_dph = instance.dph + compute_traffic_dph(instance.offer, instance.rate, workload)
        excess = min(0.0, charge.total - max_dph * age_h - download_gb * instance.offer.down_cost)
        return ChargeBalance(at=now, charged=charge.total, excess=excess, download_gb=download_gb)
    previous = instance.charges or ChargeBalance(at=instance.created_at)
    elapsed_h = max(0.0, (instance.destroyed_at or now) - previous.at) / HOUR
    # While the manager was down, or before a restored backup, it may have run.
    is_stopped = instance.state is InstanceState.STOPPED and instance.is_off
    was_off = is_stopped and max(instance.state_since, snapshot.listening_since) < previous.at
    dph = instance.disk_dph if was_off else instance.dph + compute_traffic_dph(instance.offer, instance.rate, workload)
    download_cost = max(0.0, download_gb - previous.download_gb) * instance.offer.down_cost
    rent = dph * elapsed_h
    increase = charge.total - previous.charged - rent - download_cost
    excess = previous.excess + increase
    # An hour's moving average. Each sample is bounded, so that a one-off charge does not count as a rate.
    sample_dph = max(-rent, min(increase, rent)) / elapsed_h if excess > 0 and elapsed_h else 0.0
    return ChargeBalance(
        at=now,
        charged=charge.total,
        excess=max(0.0, excess - TOLERANCE * rent) if excess > 0 else excess,
        download_gb=max(download_gb, previous.download_gb),
        surcharge_dph=max(0.0, sample_dph + (previous.surcharge_dph - sample_dph) * math.exp(-elapsed_h)),
    )


def avoid_overcharging_machine(
    previous: Instance, instance: Instance, snapshot: FleetSnapshot
) -> list[Directive | Event]:
    """Return the changes to store with `instance`, if its overcharge is new. Maintenance then destroys it."""
    if previous.overcharge or not instance.overcharge:
        return []
    machine_id, now, actor = instance.offer.machine_id, snapshot.now, Actor.MAINTENANCE
    reason, data = f"{instance.name} billed above its offer: {instance.overcharge.reason}", {"is_untrusted": False}
    event = Event(at=now, kind="overcharge", actor=actor, launch_id=instance.launch_id, message=reason, data=data)
    existing = snapshot.avoid_directives.get(machine_id)
    if existing and existing.is_active(now + AVOID_DURATION):
        return [event]
    directive_id = existing.id if existing else f"price-{instance.launch_id[:30]}"
    avoid = Directive(id=directive_id, kind=DirectiveKind.AVOID, author=actor, reason=reason, at=now)
    return [event, replace(avoid, machine_id=machine_id, expires_at=now + AVOID_DURATION)]


def check_overcharges(snapshot: FleetSnapshot) -> Iterator[AlertCondition]:
    causes = sorted(
        (each.overcharge.at, f"{each.name} on machine {each.offer.machine_id}: {each.overcharge.reason}")
        for each in snapshot.recent_instances
        if each.overcharge and (each.destroyed_at is None or snapshot.now - each.overcharge.at < ALERT_DURATION)
    )
    if causes:
        latest_first = to_single_line("; ".join(cause for _, cause in reversed(causes)), 600)
        message = f"Billed above the offer, so the instance is destroyed and its machine avoided. {latest_first}."
        yield AlertCondition("overcharge", "critical", message)
