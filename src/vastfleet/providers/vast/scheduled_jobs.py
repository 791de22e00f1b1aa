"""vast.ai's scheduled jobs. The requests follow the official CLI; the responses are unconfirmed."""

from vastfleet.common.units import DAY
from vastfleet.domain.provider import ProviderError, ScheduleRefusedError
from vastfleet.domain.scheduled_job import ScheduledJob
from vastfleet.providers.vast.connection import Connection
from vastfleet.providers.vast.fields import parse_positive_int
from vastfleet.providers.vast.parsing import Row
from vastfleet.providers.vast.rate_limit import Endpoint
from vastfleet.providers.vast.responses import VastResponse

_PATH = "/api/v0/commands/schedule_job/"
_REPEAT_DURATION = 90 * DAY  # a job repeats hourly, since a start fails while the account has no credit
_TRANSIENT_STATUSES = (408, 409, 425, 429)


async def save_job(api: Connection, instance_id: int, job: ScheduledJob) -> int | None:
    """Create `job`, or move the instance's existing one. Return its id, if vast.ai reports one."""
    body = _build_job_body(instance_id, job)
    if job.provider_job_id:
        response = await api.call_endpoint(Endpoint.SCHEDULE, "PUT", f"{_PATH}{job.provider_job_id}/", body)
        if response.status != 404:
            _require_success(response)
            return job.provider_job_id
    response = await api.call_endpoint(Endpoint.SCHEDULE, "POST", _PATH, body)
    job_id = _parse_job_id(response.body)
    if response.status == 422 and job_id:
        response = await api.call_endpoint(Endpoint.SCHEDULE, "PUT", f"{_PATH}{job_id}/", body)
    _require_success(response)
    if not response.body:  # such as the web console's page for an unknown path
        raise ScheduleRefusedError(response.format_message("the response has no JSON content"))
    return job_id


async def delete_job(api: Connection, instance_id: int, job_id: int | None) -> None:
    for each in [job_id] if job_id else await _find_job_ids(api, instance_id):
        response = await api.call_endpoint(Endpoint.SCHEDULE, "DELETE", f"{_PATH}{each}/", {})
        if response.status != 404:
            _require_success(response)


async def _find_job_ids(api: Connection, instance_id: int) -> list[int]:
    response = await api.call_endpoint(Endpoint.SCHEDULE, "GET", _PATH)
    _require_success(response)
    rows = next((each for each in response.body.values() if isinstance(each, list)), [])
    jobs = (row for row in rows if isinstance(row, dict) and row.get("api_endpoint") == _build_endpoint(instance_id))
    return [job_id for job in jobs if (job_id := _parse_job_id(job))]


def _build_job_body(instance_id: int, job: ScheduledJob) -> Row:
    is_start = job.action == "start"
    return {
        "instance_id": instance_id,
        "api_endpoint": _build_endpoint(instance_id),
        "request_method": "PUT" if is_start else "DELETE",
        "request_body": {"state": "running"} if is_start else {},
        "start_time": int(job.due_at),
        "end_time": int(job.due_at + _REPEAT_DURATION),
        "frequency": "HOURLY",
        "day_of_the_week": None,
        "hour_of_the_day": None,
    }


def _build_endpoint(instance_id: int) -> str:
    return f"/api/v0/instances/{instance_id}/"


def _parse_job_id(row: Row) -> int | None:
    return parse_positive_int(row.get("scheduled_job_id")) or parse_positive_int(row.get("id"))


def _require_success(response: VastResponse) -> None:
    if 200 <= response.status < 300 and not response.reports_failure:
        return
    is_transient = response.status in _TRANSIENT_STATUSES or (response.status >= 500 and response.status != 501)
    if is_transient or response.has_error_code("no_such_instance"):
        raise ProviderError(response.format_message())
    raise ScheduleRefusedError(response.format_message())
