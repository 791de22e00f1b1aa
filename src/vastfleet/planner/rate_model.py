"""Predicts an offer's proof rate: a prior from its hardware, updated with every measured machine."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from vastfleet.domain.machine import Machine
from vastfleet.domain.provider import Offer
from vastfleet.planner.arrays import BoolArray, FloatArray, cache_last_result
from vastfleet.planner.parameters import HARDWARE, RATE_MODEL

# A hypothesis is one error for each of the three hardware limits. The last, which removes all three, is dropped.
_HYPOTHESES = np.array(list(itertools.product(RATE_MODEL.log_errors, repeat=3))[:-1])
_LOG_PRIORS = np.log(list(itertools.product(RATE_MODEL.error_probabilities, repeat=3))[:-1]).sum(axis=1)

# One host's claim is an outlier if it is this far above or below both the prior and every other machine.
_MAX_LOG_EXCESS = math.log(2)
_MAX_LOG_SHORTFALL = math.log(3)


@lru_cache(maxsize=8192)
def _compute_log_limits(ram_mb: float, core_count: float, dlperf: float | None, gpu_count: int) -> tuple[float, ...]:
    """Return the logarithms of the rates that memory, CPU and GPU each allow."""
    spare_ram_gib = HARDWARE.usable_ram_fraction * ram_mb / 1024 - HARDWARE.base_ram_gib
    partition_count = min(HARDWARE.max_partition_count, max(1.0, spare_ram_gib / HARDWARE.partition_ram_gib))
    gpu_speed = math.sqrt((dlperf or 0) / max(1, gpu_count) / HARDWARE.reference_dlperf)
    gpu_speed = min(HARDWARE.max_gpu_speed_factor, max(HARDWARE.min_gpu_speed_factor, gpu_speed))
    rates = (
        HARDWARE.partition_rate * partition_count**HARDWARE.partition_exponent,
        HARDWARE.core_rate * max(1.0, core_count),
        HARDWARE.gpu_rate * gpu_speed * (1 + HARDWARE.extra_gpu_fraction * max(0, gpu_count - 1)),
    )
    return tuple(math.log(HARDWARE.efficiency_fraction * rate) for rate in rates)


def _predict_log_rates(offers: Sequence[Offer], hypotheses: FloatArray) -> FloatArray:
    """Return the logarithm of each offer's lowest limit, with one row per hypothesis."""
    rows = [_compute_log_limits(offer.ram_mb, offer.cores, offer.dlperf, offer.num_gpus) for offer in offers]
    # The axes are limit, hypothesis and offer.
    log_limits = np.add(hypotheses.T[:, :, np.newaxis], np.reshape(rows, (-1, 3)).T[:, np.newaxis], order="C")
    log_rates: FloatArray = log_limits.min(axis=0)
    return log_rates


def _find_outliers(measurements: Sequence[tuple[Offer, float]]) -> tuple[int | None, int | None]:
    """Return the indices of the low outlier and of the high one."""
    prior = _predict_log_rates([offer for offer, _ in measurements], np.zeros((1, 3)))[0]
    errors = np.log([rate for _, rate in measurements]) - prior
    ranked = np.sort([*errors, 0.0, 0.0])  # the prior counts twice, so that it is never the outlier
    is_low, is_high = ranked[1] - ranked[0] > _MAX_LOG_SHORTFALL, ranked[-1] - ranked[-2] > _MAX_LOG_EXCESS
    return int(errors.argmin()) if is_low else None, int(errors.argmax()) if is_high else None


class RateModel:
    """Infers which hardware limit binds, and then a correction for each measured machine."""

    def __init__(self, measurements: Sequence[tuple[Offer, float]]) -> None:
        low_index, high_index = _find_outliers(measurements)
        supported = [each for index, each in enumerate(measurements) if index not in (low_index, high_index)]
        offers = [offer for offer, _ in supported]
        log_rates = np.log([rate for _, rate in supported])
        variance = RATE_MODEL.machine_sigma**2
        errors = log_rates - _predict_log_rates(offers, _HYPOTHESES)
        mean_errors = errors.sum(axis=1, keepdims=True) / (len(offers) + RATE_MODEL.prior_machine_count)
        errors = np.maximum(errors, mean_errors - RATE_MODEL.max_log_deficit)
        scales = errors.sum(axis=1, keepdims=True) / (len(offers) + variance / RATE_MODEL.scale_sigma**2)
        chi_squared = ((errors - scales) ** 2).sum(axis=1) / variance + (scales[:, 0] / RATE_MODEL.scale_sigma) ** 2
        log_posteriors = _LOG_PRIORS - chi_squared / 2
        weights = np.exp(log_posteriors - log_posteriors.max())
        is_plausible = weights > RATE_MODEL.min_hypothesis_weight
        self._hypotheses = (_HYPOTHESES + scales)[is_plausible]
        self._weights = weights[is_plausible] / weights[is_plausible].sum()

        # A low outlier still prices its own machine.
        credible = [each for index, each in enumerate(measurements) if index != high_index]
        fitted, _ = self._average_hypotheses([offer for offer, _ in credible])
        residuals = np.log([rate for _, rate in credible]) - fitted
        self._residuals = {offer.machine_id: each for (offer, _), each in zip(credible, residuals, strict=True)}

    def predict_rates(self, offers: Sequence[Offer]) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Return each offer's proofs per hour, the standard deviation of its logarithm, and whether it is measured."""
        mean, variance = self._average_hypotheses(offers)
        residuals = np.array([self._residuals.get(offer.machine_id, 0.0) for offer in offers])
        is_measured = np.array([offer.machine_id in self._residuals for offer in offers], dtype=bool)
        sigmas = np.where(is_measured, RATE_MODEL.measurement_sigma, np.sqrt(RATE_MODEL.machine_sigma**2 + variance))
        return np.exp(mean + residuals), sigmas, is_measured

    def _average_hypotheses(self, offers: Sequence[Offer]) -> tuple[FloatArray, FloatArray]:
        """Return the mean and the variance of each offer's log rate."""
        log_rates = _predict_log_rates(offers, self._hypotheses)
        # einsum instead of `@`, because BLAS would start threads for this product.
        mean = np.einsum("h,ho->o", self._weights, log_rates)
        return mean, np.einsum("h,ho,ho->o", self._weights, log_rates, log_rates) - mean**2


_build_rate_model = cache_last_result(RateModel)


@cache_last_result
def fit_rate_model(machines: Mapping[int, Machine]) -> RateModel:
    """Rates are rounded to two significant digits, so that a small change reuses the cached model."""
    latest = (machine.latest_measurement for machine in machines.values())
    return _build_rate_model([(each.offer, float(f"{each.rate:.2g}")) for each in latest if each and each.rate > 0])
