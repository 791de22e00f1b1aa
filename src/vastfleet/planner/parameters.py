"""The planner's numeric parameters, by topic.

A suffix gives the unit: `_s` seconds, `_h` hours, `_dph` dollars per hour, `_rate` proofs per hour. A `_fraction`,
`_factor`, `_probability`, `_weight` or `_count` has no unit, and a `_sigma` is the standard deviation of log(rate).

"Tuned" marks a value that has no derivation or measurement behind it. "Estimate" marks an assumption about vast.ai or
the prover that rests on little evidence; the simulator makes the same assumption, so it does not validate the value.
"""

from dataclasses import dataclass

from vastfleet.common.units import DAY, HOUR, MINUTE

EPSILON = 1e-6  # against rounding error and division by zero; negligible in proofs, hours and dollars
MIN_RATE = 1e-3  # assumed of an instance that delivers nothing, so that its cost per proof is finite


@dataclass(frozen=True, slots=True)
class ForecastParameters:
    """All tuned."""

    max_scenario_count: int = 24
    step_count: int = 48  # over the horizon
    min_horizon_s: float = 8 * HOUR
    horizon_slack_factor: float = 3  # the horizon is this multiple of the slack,
    max_horizon_beyond_slack_s: float = DAY  # up to this limit
    sample_interval_s: float = 30 * MINUTE  # between the past times that are compared with the present
    similarity_windows_s: tuple[float, float] = (HOUR, 4 * HOUR)  # the trailing rates that are compared
    extra_validity_s: float = 3 * HOUR  # demand is expected to last for the length of its history, plus this
    batch_bin_count: int = 3  # this many of the highest bins are clipped
    batch_factor: float = 3  # to this multiple of the next highest
    load_quantile_count: int = 8
    load_window_slack_factor: float = 2.0  # the queue smooths the load over this multiple of the slack
    min_load_window_s: float = 3 * HOUR


@dataclass(frozen=True, slots=True)
class ReserveParameters:
    """Standby capacity for work that cannot wait for a launch. All tuned."""

    reaction_time_s: float = 90 * MINUTE  # work with less slack needs instances that are already running
    burst_window_fractions: tuple[float, ...] = (0.1, 0.25, 0.5, 1)  # of the reaction time less the slack
    covered_fraction: float = 0.985  # of past arrivals
    headroom_factor: float = 1.15
    initial_headroom_fraction: float = 0.5  # added for peaks that a short history lacks; halved after a day
    current_burst_window_factor: float = 3  # times the slack, or times one bin if that is longer
    # The reserve expires after the longest of these three periods without arrivals.
    min_idle_timeout_s: float = 15 * MINUTE
    idle_timeout_gap_factor: float = 2  # times the longest past gap between arrivals
    idle_timeout_busy_fraction: float = 0.5  # of the total time with arrivals, up to a day


@dataclass(frozen=True, slots=True)
class RequirementParameters:
    """All tuned."""

    margin_fraction: float = 0.02  # of max_wait, reserved for instances that fail or underperform
    last_proof_s: float = 5 * MINUTE  # reserved for computing the last proof before a deadline
    kind_change_s: float = 45 * MINUTE  # reserved while Snap is in use, since an instance takes one kind at a time
    min_wait_to_margin_factor: float = 3  # so that a short max_wait leaves some slack
    lookahead_s: float = 45 * MINUTE  # about the time from launch to running
    early_completion_fraction: float = 0.7  # of the work due after the horizon; it is planned within the horizon
    min_rate_window_h: float = 0.5  # a shorter window does not determine a required rate
    duration_fraction: float = 0.7  # of a required rate's planned duration; new demand usually changes it early
    min_duration_h: float = 2.0
    max_duration_h: float = 12.0
    keep_warm_rate: float = 1.0  # small enough for one instance to cover


@dataclass(frozen=True, slots=True)
class HardwareParameters:
    """The rates that memory, CPU and GPU each allow, before any measurement. All estimates."""

    usable_ram_fraction: float = 0.9
    base_ram_gib: float = 70
    partition_ram_gib: float = 20
    max_partition_count: float = 18.0
    partition_rate: float = 13
    partition_exponent: float = 0.85
    core_rate: float = 1.8
    reference_dlperf: float = 60  # the DLPerf score of a GPU that reaches gpu_rate
    gpu_rate: float = 96
    min_gpu_speed_factor: float = 0.4
    max_gpu_speed_factor: float = 1.6
    extra_gpu_fraction: float = 0.8  # of the first GPU's rate, added by each further GPU
    efficiency_fraction: float = 0.7  # what remains on a shared machine


@dataclass(frozen=True, slots=True)
class RateModelParameters:
    machine_sigma: float = 0.3  # estimate; between machines with the same hardware limits
    measurement_sigma: float = 0.03  # tuned
    scale_sigma: float = 0.4  # tuned; of the error that all offers share
    max_log_deficit: float = 0.55  # tuned; a slower machine is taken as faulty, so its residual is clipped
    prior_machine_count: int = 4  # tuned; about this many slow machines show that all machines are slow
    min_hypothesis_weight: float = 0.003  # tuned; relative to the most probable hypothesis
    # Tuned. The possible errors in the logarithm of a hardware limit, with their priors. The last removes the limit.
    log_errors: tuple[float, ...] = (-0.5, -0.25, 0.0, 0.25, 0.5, 5.0)
    error_probabilities: tuple[float, ...] = (0.07, 0.22, 0.37, 0.23, 0.08, 0.03)


@dataclass(frozen=True, slots=True)
class RiskParameters:
    """Priors, which the fleet's history replaces. They differ from the simulator's rates on purpose."""

    failure_probability: float = 0.25
    outbids_per_hour: float = 0.2
    resumes_per_hour: float = 1 / 3
    taken_probability: float = 1 / 3
    prior_weight: float = 3  # in events, of a prior in the fleet's rate
    fleet_weight: float = 6  # in events, of the fleet's rate in a machine's


@dataclass(frozen=True, slots=True)
class LaunchParameters:
    failure_paid_fraction: float = 0.7  # tuned; of the setup, on average, before a failed launch is detected
    link_speed_fractions: tuple[float, float] = (0.4, 0.9)  # estimate; the range achieved of the listed speed
    min_download_probability: float = 0.6  # tuned; of meeting timeouts.boot and timeouts.params
    min_trusted_machine_count: int = 5  # tuned; before an unmeasured machine skips the benchmark


@dataclass(frozen=True, slots=True)
class BidParameters:
    markup_factor: float = 1.05  # estimate; times the minimum bid
    min_slack_h: float = 2.0  # tuned; work that is due sooner gets no bid
    max_price_fraction: float = 0.72  # of the on-demand price; above it, interruptions cost more than the discount
    min_uptime_window_h: float = 4.0  # tuned; over which the uptime of an existing bid is averaged


@dataclass(frozen=True, slots=True)
class PriceParameters:
    """All tuned."""

    amortization_h: float = 12.0  # of work, over which an offer estimate spreads the setup cost
    min_lifetime_h: float = 3.0  # of work, before an offer's contract ends
    max_proof_time_fraction: float = 0.5  # of max_wait
    preference_factor: float = 0.8  # scales the price of a preferred machine, for ranking only
    max_payback_h: float = 24.0
    payback_validity_fraction: float = 0.5  # of the time for which the forecast is valid
    min_gain_factor: float = 1.03  # no launch or restart is made for a smaller saving
    min_unrecovered_fraction: float = 0.6  # of the setup cost, which current demand must repay in any case
    optimism_factor: float = 0.4  # standard deviations in favour of an unmeasured machine
    taken_payback_fraction: float = 0.6  # of the payback time, for which an instance whose GPU is taken saves nothing
    slot_prices_dph: tuple[float, ...] = (0.0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # tried in order
    max_slot_rate_fraction: float = 0.9  # of the highest rate that max_instances allows


@dataclass(frozen=True, slots=True)
class PlanParameters:
    """All tuned."""

    max_action_count: int = 10  # each is a rate-limited provider call, and the next plan follows immediately
    max_rejection_count: int = 20
    skipped_offer_count: int = 3  # reported with a reason
    typical_offer_count: int = 5  # the best offers, which give the lead time and the rate of a typical launch
    default_lead_time_h: float = 0.75  # without offers
    retry_slack_fraction: float = 0.15  # reserved to retry a deferred launch that fails
    replacement_h: float = 1.25  # to detect the loss of an instance, launch another and catch up
    absorbed_loss_fraction: float = 0.4  # of the other instances' rate
    shortfall_tolerance_fraction: float = 0.02  # of the proofs due; within the error of the rates
    # A later plan is assumed able to add the larger of these two rates at about the current price.
    deferred_fleet_fraction: float = 0.2
    deferred_instance_fraction: float = 0.5


@dataclass(frozen=True, slots=True)
class ScaleUpParameters:
    """All tuned."""

    launch_catch_up_h: float = 0.5  # work that is late in any case is spread over this time, to bound the launches
    restart_catch_up_h: float = 0.25
    min_shortfall_count: float = 0.01  # proofs; an estimated backlog is fractional
    restart_retry_interval_s: float = 30 * MINUTE  # after the provider rejects a start
    scenario_quantile: float = 0.8  # a profitable instance is added only if this scenario has work for it
    swap_candidate_count: int = 10
    min_swap_gain_factor: float = 1.1  # the cost of the replaced instances over that of their replacement
    contract_notice_s: float = 2 * HOUR  # before a contract ends; enough for a replacement to warm up


@dataclass(frozen=True, slots=True)
class ScaleDownParameters:
    """All tuned."""

    deferred_rate_fraction: float = 0.5  # scale-up counts the whole deferred rate; the difference prevents flapping
    min_deadline_h: float = 0.1  # overdue work counts as due this far ahead
    min_idle_timeout_s: float = 10 * MINUTE
    max_idle_timeout_s: float = 2 * HOUR
    min_utilization_fraction: float = 0.4  # of its rate; an instance with less work counts as idle
    cooldown_poll_count: int = 10  # after a state change, so that two rules cannot undo each other
    max_outbid_s: float = 12 * HOUR
    floor_headroom_factor: float = 1.3  # needed to cancel a launch under a floor, since other launches may fail
    reuse_probability: float = 0.35  # that a stopped instance is needed again
    urgent_reuse_probability: float = 0.7  # higher, since without the disk the next burst would be late
    min_disk_retention_h: float = 1  # with less, the instance is destroyed instead of stopped


@dataclass(frozen=True, slots=True)
class RefreshParameters:
    """When to plan again, and when to search offers again. All tuned."""

    max_plan_age_s: float = 5 * MINUTE
    min_plans_per_wait: int = 24  # in one max_wait
    max_plan_age_poll_count: int = 10  # demand polls
    surge_factor: float = 2  # a plan expires when the queue exceeds this multiple of its earlier length,
    surge_proof_count: int = 10  # plus this
    search_interval_s: float = 30 * MINUTE
    scale_up_search_interval_s: float = 5 * MINUTE
    full_search_row_count: int = 64  # a search with fewer rows uses less quota, so its interval is scaled down
    min_contract_s: float = 4 * HOUR  # of the offers searched


FORECAST = ForecastParameters()
RESERVE = ReserveParameters()
REQUIREMENT = RequirementParameters()
HARDWARE = HardwareParameters()
RATE_MODEL = RateModelParameters()
RISK = RiskParameters()
LAUNCH = LaunchParameters()
BID = BidParameters()
PRICE = PriceParameters()
PLAN = PlanParameters()
SCALE_UP = ScaleUpParameters()
SCALE_DOWN = ScaleDownParameters()
REFRESH = RefreshParameters()
