"""Forecasts arrivals by nearest neighbours: each scenario is what followed a past time that resembles the present."""

from dataclasses import dataclass

import numpy as np

from vastfleet.common.units import DAY, HOUR
from vastfleet.domain.demand import ARRIVAL_BIN_S
from vastfleet.planner.arrays import FloatArray, IndexArray, cache_last_result
from vastfleet.planner.parameters import FORECAST, RESERVE

_BINS_PER_HOUR = HOUR / ARRIVAL_BIN_S
_BINS_PER_SAMPLE = int(FORECAST.sample_interval_s / ARRIVAL_BIN_S)
_LOAD_QUANTILES = (np.arange(FORECAST.load_quantile_count) + 0.5) / FORECAST.load_quantile_count


@dataclass(frozen=True, slots=True, kw_only=True)
class Forecast:
    steps_h: FloatArray  # from now, evenly spaced
    cumulative_arrivals: FloatArray  # proofs by each step, one row per scenario
    cumulative_due: FloatArray  # the same, delayed by the slack
    cumulative_history: FloatArray  # arrivals up to each past bin
    load_quantiles: FloatArray  # equally likely past rates, smoothed over the slack
    validity_h: float  # how far ahead the history is predictive
    reserve_rate: float  # standby capacity for work that cannot wait for a launch

    def compute_recent_rate(self, window_s: float) -> float:
        cumulative = self.cumulative_history
        bin_count = min(len(cumulative) - 1, max(1, round(window_s / ARRIVAL_BIN_S)))
        return float(cumulative[-1] - cumulative[-1 - bin_count]) / max(1, bin_count) * _BINS_PER_HOUR


@cache_last_result
def build_forecast(arrivals: tuple[float, ...], slack_s: float) -> Forecast:
    """`arrivals` holds complete bins, oldest first. Each proof is due `slack_s` after it arrives."""
    history = np.array(arrivals, dtype=float)
    # A few bins far above all others are one batch, which the queue already holds, and not a rate to extrapolate.
    recurring = history.clip(max=FORECAST.batch_factor * np.sort(history)[: -FORECAST.batch_bin_count].max(initial=0))
    cumulative, recurring_cumulative = np.cumulative_sum([history, recurring], axis=1, include_initial=True)
    horizon_s = min(FORECAST.horizon_slack_factor * slack_s, slack_s + FORECAST.max_horizon_beyond_slack_s)
    grid_s = np.linspace(0, max(FORECAST.min_horizon_s, horizon_s), FORECAST.step_count + 1, dtype=np.float64)
    validity_s = len(history) * ARRIVAL_BIN_S + FORECAST.extra_validity_s
    scenarios = _build_scenarios(recurring, recurring_cumulative, grid_s, validity_s)
    return Forecast(
        steps_h=grid_s[1:] / HOUR,
        cumulative_arrivals=scenarios[:, 1:],
        cumulative_due=np.array([np.interp(grid_s[1:] - slack_s, grid_s, scenario) for scenario in scenarios]),
        cumulative_history=cumulative,
        load_quantiles=_compute_load_quantiles(recurring_cumulative, slack_s),
        validity_h=validity_s / HOUR,
        reserve_rate=_compute_reserve_rate(history, cumulative, slack_s),
    )


def _build_scenarios(history: FloatArray, cumulative: FloatArray, steps_s: FloatArray, validity_s: float) -> FloatArray:
    if not cumulative[-1]:
        return np.zeros((1, len(steps_s)))
    samples = np.arange(len(history), 0, -_BINS_PER_SAMPLE)  # bin indices; the first is the present
    trailing_rates = (_compute_trailing_rates(cumulative, samples, each) for each in FORECAST.similarity_windows_s)
    distances = sum((np.sqrt(rates) - np.sqrt(rates[0])) ** 2 for rates in trailing_rates)
    nearest = np.argsort(distances, kind="stable")[: FORECAST.max_scenario_count]

    # The horizon of a recent sample extends past the present, so the history is padded with its last day.
    padding = np.resize(history[-int(DAY / ARRIVAL_BIN_S) :], int(steps_s[-1] / ARRIVAL_BIN_S) + 1)
    padded = np.concatenate([cumulative, cumulative[-1] + padding.cumsum()])
    starts = samples[nearest, np.newaxis]
    arrivals = np.interp(starts + steps_s / ARRIVAL_BIN_S, np.arange(len(padded)), padded) - padded[starts]
    scenarios: FloatArray = (np.diff(arrivals, prepend=0) * (validity_s / (validity_s + steps_s))).cumsum(axis=1)
    return scenarios


def _compute_trailing_rates(cumulative: FloatArray, ends: IndexArray, window_s: float) -> FloatArray:
    """Return proofs per hour in the `window_s` before each of `ends`, clipped to the start of the history."""
    starts = np.maximum(ends - max(1, round(window_s / ARRIVAL_BIN_S)), 0)
    rates: FloatArray = (cumulative[ends] - cumulative[starts]).clip(min=0) / (ends - starts) * _BINS_PER_HOUR
    return rates


def _compute_load_quantiles(cumulative: FloatArray, slack_s: float) -> FloatArray:
    if len(cumulative) == 1:
        return np.zeros(len(_LOAD_QUANTILES))
    ends = np.arange(len(cumulative) - 1, 0, -_BINS_PER_SAMPLE)
    window_s = max(FORECAST.min_load_window_s, FORECAST.load_window_slack_factor * slack_s)
    rates = np.sort(_compute_trailing_rates(cumulative, ends, window_s))
    return rates.take((_LOAD_QUANTILES * len(rates)).astype(np.intp))


def _compute_reserve_rate(history: FloatArray, cumulative: FloatArray, slack_s: float) -> float:
    """Return the capacity that would have served nearly every past burst, or 0 if another burst is unlikely."""
    if slack_s >= RESERVE.reaction_time_s or not cumulative[-1]:
        return 0.0
    busy_bins = np.flatnonzero(history)
    idle_timeout_s = max(
        RESERVE.min_idle_timeout_s,
        RESERVE.idle_timeout_gap_factor * np.diff(busy_bins).max(initial=0) * ARRIVAL_BIN_S,
        min(DAY, RESERVE.idle_timeout_busy_fraction * len(busy_bins) * ARRIVAL_BIN_S),
    )
    if (len(history) - 1 - busy_bins[-1]) * ARRIVAL_BIN_S > idle_timeout_s:
        return 0.0
    # Only the start of a burst needs the reserve; later arrivals can wait for a launch.
    windows_s = np.array(RESERVE.burst_window_fractions) * (RESERVE.reaction_time_s - slack_s)
    rates_by_window = [
        _compute_trailing_rates(cumulative, busy_bins + 1, window_s) * window_s / (window_s + slack_s)
        for window_s in ARRIVAL_BIN_S * np.unique(np.ceil(windows_s / ARRIVAL_BIN_S))
    ]
    burst_rate = np.quantile(
        np.max(rates_by_window, axis=0), RESERVE.covered_fraction, weights=history[busy_bins], method="inverted_cdf"
    )
    # A short history underestimates the peak, and a burst in progress may continue.
    uncertainty_factor = 1 + RESERVE.initial_headroom_fraction * DAY / (DAY + len(history) * ARRIVAL_BIN_S)
    recent_bins = np.arange(len(history), 0, -1)[: int(RESERVE.reaction_time_s / ARRIVAL_BIN_S)]
    current_window_s = RESERVE.current_burst_window_factor * max(ARRIVAL_BIN_S, slack_s)
    current_rate = _compute_trailing_rates(cumulative, recent_bins, current_window_s).max()
    return RESERVE.headroom_factor * float(max(uncertainty_factor * burst_rate, current_rate))
