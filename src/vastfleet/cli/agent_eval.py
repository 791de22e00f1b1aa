"""`vastfleet agent-eval`: runs the cases, and prints each result and the scores."""

import asyncio
import logging
import sys
from collections.abc import Sequence

from vastfleet.agent.llm.remote_model import RemoteModel, get_llm_api_key
from vastfleet.cli.options import print_result
from vastfleet.common.errors import InvalidInputError, UnavailableError
from vastfleet.common.text import format_count, to_single_line
from vastfleet.config.settings.agent import AgentSettings
from vastfleet.sim.agent_eval import EVAL_CASES, scoring
from vastfleet.sim.agent_eval.harness import EvalCase
from vastfleet.sim.agent_eval.scoring import EvalReport, EvalResult


def select_cases(names: Sequence[str], sample_size: int | None, seed: int) -> list[EvalCase]:
    if unknown := [name for name in names if name not in EVAL_CASES]:
        raise InvalidInputError(f"--only: unknown case {unknown[0]}; the cases are {', '.join(EVAL_CASES)}")
    cases = [EVAL_CASES[name] for name in names or EVAL_CASES]
    return cases if sample_size is None else scoring.sample_cases(cases, sample_size, seed)


def run_evaluation(settings: AgentSettings, cases: Sequence[EvalCase], repeat_count: int, *, as_json: bool) -> None:
    logging.getLogger("vastfleet").setLevel(logging.ERROR)  # hides the alerts of the simulated fleets
    repeats: list[list[EvalResult]] = [[] for _ in range(repeat_count)]
    for results in repeats:
        for case in cases:
            result = asyncio.run(scoring.run_case(case, settings, RemoteModel(settings, get_llm_api_key())))
            if not repeats[0] and not result.token_count:
                raise UnavailableError(f"the model cannot be scored: {result.error}")
            results.append(result)
            print(_format_result(result), file=sys.stderr if as_json else sys.stdout, flush=True)
    report = scoring.build_report(settings.model, repeats, asyncio.run(scoring.score_trivial_policies(cases)))
    print_result(report.model_dump(), as_json, lambda _: _print_scores(report))


def _format_result(result: EvalResult) -> str:
    if result.passed:
        return f"pass  {result.case_name}"
    calls = ", ".join(result.calls) or "no tool"
    return f"FAIL  {result.case_name}: {result.expected} But {to_single_line(result.failure, 160)} (it called {calls})"


def _print_scores(report: EvalReport) -> None:
    invalid = format_count(report.invalid_count, "invalid call or response", "invalid calls or responses")
    rejections, latency = format_count(report.rejection_count, "rejection"), f"{report.latency_s:.0f} s"
    print(f"\nScore: {report.passed_count} of {report.trial_count} ({report.score:.0%}) for {report.model}")
    if len(report.repeat_scores) > 1:
        print(f"By repeat: {', '.join(f'{score:.0%}' for score in report.repeat_scores)}")
    print(f"{report.token_count:,} tokens, {rejections}, {invalid}, {latency} of model latency")
    print("\nOn the same cases, policies that ignore the situation score:")
    for name, score in report.trivial_scores.items():
        print(f"{score:5.0%}  {name}")
