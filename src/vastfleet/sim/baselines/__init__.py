"""Autoscalers to compare with, which act directly on the world and are tuned per scenario. See docs/baselines.md."""

from vastfleet.sim.baselines.comparison import BASELINES, compare_baselines, run_baseline, tune_baseline

__all__ = ["BASELINES", "compare_baselines", "run_baseline", "tune_baseline"]
