"""Checks of the vast.ai account: the API key and its scopes, credit, offers and unknown instances."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Sequence

from vastfleet.cli.doctor.result import CheckResult
from vastfleet.common.errors import InvalidInputError
from vastfleet.common.system_clock import SystemClock
from vastfleet.common.text import format_count, to_single_line
from vastfleet.common.units import HOUR
from vastfleet.config.directory import ConfigDirectory
from vastfleet.config.settings import Settings
from vastfleet.domain.events import Actor
from vastfleet.domain.provider import InstanceListing, KeyRejectedError, Offer, ProviderError
from vastfleet.domain.release import Release
from vastfleet.domain.snapshot import Account, FleetSnapshot
from vastfleet.planner.offer_estimates import estimate_offers
from vastfleet.planner.offer_search import build_offer_query
from vastfleet.policy import guard
from vastfleet.policy.alert_conditions import LOW_RUNWAY_HOURS
from vastfleet.providers.vast.client import VastClient
from vastfleet.providers.vast.key import find_api_key
from vastfleet.server.trial import has_fleet_or_trial_name

REQUEST_TIMEOUT_S = 15
KEY_REMEDIATION = (
    "In vast.ai's console, create a key with the scopes misc, instance_read, instance_write, user_read and "
    "billing_read. Set VAST_API_KEY to it."
)
_FILTER_KEYS = (
    *("disk_gb", "min_ram_gb", "min_gpu_ram_gb", "min_cores", "min_down_mbps", "min_reliability"),
    *("min_cuda", "verified_only", "gpu_names", "countries"),
)


async def check_account(config: ConfigDirectory) -> list[CheckResult]:
    settings, key, now = config.settings, find_api_key(), time.time()
    if key is None:
        return [CheckResult("vast.ai key", "fail", "no vast.ai API key was found", KEY_REMEDIATION)]
    client = VastClient(settings.vast.url, key, SystemClock(), timeout=REQUEST_TIMEOUT_S)
    async with contextlib.aclosing(client):
        calls: dict[str, Awaitable[object]] = {
            "instance_read": client.list_instances(),
            "user_read": client.get_credit(),
            "misc": client.search_offers(build_offer_query(settings), urgent=True),
            "billing_read": client.get_charges(now - HOUR, now),
        }
        responses = dict(zip(calls, await asyncio.gather(*map(_capture_provider_error, calls.values())), strict=True))
    results = [_check_key({scope: error for scope, error in responses.items() if isinstance(error, ProviderError)})]
    if isinstance(credit := responses["user_read"], float | int):
        results.append(_check_credit(credit, settings))
    if isinstance(offers := responses["misc"], Sequence):
        results.append(_check_offers(offers, settings, now))
    if isinstance(listing := responses["instance_read"], InstanceListing):
        results += _check_unknown_instances(listing, config)
    return results


async def _capture_provider_error(call: Awaitable[object]) -> object:
    try:
        return await call
    except ProviderError as error:
        return error


def _check_key(errors: dict[str, ProviderError]) -> CheckResult:
    if scopes := [scope for scope, error in errors.items() if isinstance(error, KeyRejectedError)]:
        detail = (
            "vast.ai rejected the API key" if len(scopes) == 4 else f"the key lacks the scope {' and '.join(scopes)}"
        )
        return CheckResult("vast.ai key", "fail", detail, KEY_REMEDIATION)
    if errors:
        remediation = "Check vast.url, this machine's network and vast.ai's status, then try again."
        return CheckResult("vast.ai key", "fail", str(next(iter(errors.values()))), remediation)
    return CheckResult("vast.ai key", "ok", "it has the four read scopes; only a trial tests instance_write")


def _check_credit(dollars: float, settings: Settings) -> CheckResult:
    max_dph, balance = settings.limits.max_spend_per_hour, f"${dollars:,.2f}"
    remediation = "Add credit in vast.ai's console. At zero, instances stop and their disks still bill."
    if dollars <= 0:
        return CheckResult("credit", "fail", f"{balance}, so nothing can be rented", remediation)
    if dollars < LOW_RUNWAY_HOURS * max_dph:
        return CheckResult("credit", "warn", f"{balance} lasts {dollars / max_dph:.1f} hours at the limit", remediation)
    return CheckResult("credit", "ok", balance)


def _check_offers(offers: Sequence[Offer], settings: Settings, now: float) -> CheckResult:
    """Evaluate `offers` as the planner and the guard would for an empty fleet."""
    if not offers:
        filters = ", ".join(f"{name} = {value}" for name in _FILTER_KEYS if (value := getattr(settings.workload, name)))
        return CheckResult("offers", "fail", "no offer passes the filters", f"Relax these in [workload]: {filters}")
    account = Account(listed_at=now, offers=offers, offers_at=now)
    snapshot = FleetSnapshot(now=now, settings=settings, release=Release("", ""), listening_since=now, account=account)
    estimates, matching = estimate_offers(snapshot), format_count(len(offers), "offer passes", "offers pass")
    rejections = [
        estimate.exclusion_reason or guard.find_rejection(estimate.build_launch(""), Actor.PLANNER, snapshot)
        for estimate in estimates
    ]
    if all(rejections):
        detail = f"{matching} the filters, but none is eligible. The best: {rejections[0]}"
        return CheckResult("offers", "fail", detail, "Raise that in [limits] or [timeouts], or relax [workload].")
    best = estimates[rejections.index(None)]
    gpus = f"{best.offer.num_gpus}x {to_single_line(best.offer.gpu_name, 40)}"
    detail = f"{matching} the filters; {rejections.count(None)} eligible. The best is {best.offer.id}, {gpus}"
    return CheckResult("offers", "ok", f"{detail} at about ${best.cost_per_proof:.4f} per proof.")


def _check_unknown_instances(listing: InstanceListing, config: ConfigDirectory) -> list[CheckResult]:
    try:
        identity = config.read_identity()
    except InvalidInputError:
        return []  # check_settings reports it
    ids = ", ".join(
        f"#{instance.provider_instance_id}"
        for instance in listing.provider_instances
        if has_fleet_or_trial_name(instance.label, config) and not (identity and identity.parse_label(instance.label))
    )
    detail = f"billing under this fleet's name, but not in the fleet: {to_single_line(ids)}"
    remediation = (
        f"After a trial, run `vastfleet shutdown`. Else restore {config.identity_file.name} or use the console."
    )
    return [CheckResult("stray boxes", "warn", detail, remediation)] if ids else []
