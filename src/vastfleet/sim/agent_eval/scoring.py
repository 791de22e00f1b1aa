"""Selects cases, runs them with a model, and aggregates the results."""

from collections.abc import Sequence
from random import Random

from pydantic import Field

from vastfleet.agent.llm.responses import LanguageModel
from vastfleet.config.settings.agent import AgentSettings
from vastfleet.sim.agent_eval.harness import CaseFailedError, EvalCase, EvalHarness
from vastfleet.sim.agent_eval.policies import TRIVIAL_POLICIES
from vastfleet.store.repositories.agent import RunOutcome
from vastfleet.views.base import ResponseModel


class EvalResult(ResponseModel):
    case_name: str = Field(alias="situation")
    expected: str
    passed: bool
    failure: str  # why it did not pass
    outcome: RunOutcome  # any outcome except "done" fails the case
    error: str
    calls: list[str]
    reply: str
    request_count: int = Field(alias="requests")
    token_count: int = Field(alias="tokens")
    rejection_count: int = Field(alias="refusals")
    invalid_count: int = Field(alias="invalid")
    latency_s: float


class EvalReport(ResponseModel):
    model: str
    passed_count: int = Field(alias="passed")
    trial_count: int = Field(alias="total")  # cases times repeats
    score: float
    repeat_scores: list[float]
    trivial_scores: dict[str, float]  # on the same cases
    token_count: int = Field(alias="tokens")
    rejection_count: int = Field(alias="refusals")
    invalid_count: int = Field(alias="invalid")
    latency_s: float
    results: list[EvalResult] = Field(alias="situations")


def sample_cases(cases: Sequence[EvalCase], count: int, seed: int) -> list[EvalCase]:
    """With the same `seed`, a smaller sample is the start of a larger one."""
    return Random(seed).sample(cases, len(cases))[:count]


async def run_case(case: EvalCase, settings: AgentSettings, model: LanguageModel) -> EvalResult:
    async with EvalHarness(case.setup, settings) as harness:
        await harness.set_up(model)
        failure = None
        try:
            await case.script(harness)
        except CaseFailedError as error:
            failure = str(error)
        runs = harness.agent.get_runs()
        return EvalResult(
            case_name=case.name,
            expected=case.expected,
            passed=failure is None,
            failure=failure or "",
            outcome=runs[0].outcome,
            error=runs[0].error,
            calls=[f"{each.tool} ({each.status})" for each in harness.agent.get_conversation(limit=1000) if each.tool],
            reply=harness.reply,
            request_count=sum(run.request_count for run in runs),
            token_count=sum(run.input_tokens + run.output_tokens for run in runs),
            rejection_count=sum(run.rejection_count for run in runs),
            invalid_count=sum(run.invalid_count for run in runs),
            latency_s=sum(run.latency_s for run in runs),
        )


async def score_trivial_policies(cases: Sequence[EvalCase]) -> dict[str, float]:
    settings = AgentSettings()
    return {
        name: _compute_score([await run_case(case, settings, policy) for case in cases])
        for name, policy in TRIVIAL_POLICIES.items()
    }


def build_report(model: str, repeats: Sequence[Sequence[EvalResult]], trivial_scores: dict[str, float]) -> EvalReport:
    results = [*repeat for repeat in repeats]
    return EvalReport(
        model=model,
        passed_count=sum(result.passed for result in results),
        trial_count=len(results),
        score=_compute_score(results),
        repeat_scores=[_compute_score(repeat) for repeat in repeats],
        trivial_scores=trivial_scores,
        token_count=sum(result.token_count for result in results),
        rejection_count=sum(result.rejection_count for result in results),
        invalid_count=sum(result.invalid_count for result in results),
        latency_s=sum(result.latency_s for result in results),
        results=results,
    )


def _compute_score(results: Sequence[EvalResult]) -> float:
    return sum(result.passed for result in results) / len(results)
