"""Simulated cases for evaluating a model before it controls a fleet. A model wrote them, and code scores them."""

from vastfleet.sim.agent_eval import capacity_cases, context_cases, question_cases, request_cases, setting_cases
from vastfleet.sim.agent_eval.harness import EvalCase

EVAL_CASES = {
    each.name: each
    for module in (question_cases, setting_cases, request_cases, context_cases, capacity_cases)
    for each in vars(module).values()
    if isinstance(each, EvalCase)
}
