"""Endpoints for scheduled jobs, which the emulator runs at their times."""

import contextlib
import itertools
from functools import partial
from typing import Any, Literal

from pydantic import BaseModel

from vastfleet.common.units import DAY, HOUR
from vastfleet.sim.emulator.faults import FaultSet
from vastfleet.sim.emulator.instances import require_instance
from vastfleet.sim.emulator.wire import SUCCESS, ApiError, Reply, Request, build_json_reply, parse_json
from vastfleet.sim.world import World, WorldRejectedError

_PERIODS = {"HOURLY": HOUR, "DAILY": DAY, "WEEKLY": 7 * DAY}


class JobBody(BaseModel):
    instance_id: int
    api_endpoint: str
    request_method: Literal["PUT", "DELETE"]
    request_body: dict[str, Any]
    start_time: float
    end_time: float
    frequency: Literal["HOURLY", "DAILY", "WEEKLY"]
    day_of_the_week: int | None
    hour_of_the_day: int | None


class ScheduleEndpoints:
    def __init__(self, world: World, faults: FaultSet) -> None:
        self._world, self._faults = world, faults
        self._job_ids = itertools.count(1)
        self.jobs: dict[int, JobBody] = {}

    def create_job(self, request: Request) -> Reply:
        job = self._parse_job(request)
        for job_id, other in self.jobs.items():
            if (other.instance_id, other.api_endpoint) == (job.instance_id, job.api_endpoint):
                return build_json_reply({"msg": "Such a job exists.", "scheduled_job_id": job_id}, 422)
        self._save_job(job_id := next(self._job_ids), job)
        return build_json_reply({"success": True, "scheduled_job_id": job_id})

    def update_job(self, request: Request, job_id: int) -> Reply:
        self._require_job(job_id)
        self._save_job(job_id, self._parse_job(request))
        return SUCCESS

    def delete_job(self, _: Request, job_id: int) -> Reply:
        self._require_job(job_id)
        del self.jobs[job_id]
        return SUCCESS

    def list_jobs(self, _: Request) -> Reply:
        return build_json_reply([{"id": job_id, **job.model_dump()} for job_id, job in self.jobs.items()])

    def _parse_job(self, request: Request) -> JobBody:
        if self._faults.schedule_refused.should_fire("schedule"):
            raise ApiError(400, "invalid_args", "This call cannot be scheduled.")
        job = parse_json(JobBody, request.body)
        require_instance(self._world, job.instance_id)
        return job

    def _require_job(self, job_id: int) -> None:
        if job_id not in self.jobs:
            raise ApiError(404, "not_found", f"Scheduled job {job_id} not found.")

    def _save_job(self, job_id: int, job: JobBody) -> None:
        self.jobs[job_id] = job
        self._world.call_at(max(job.start_time, self._world.now), partial(self._run_job, job_id, job))

    def _run_job(self, job_id: int, job: JobBody) -> None:
        world = self._world
        if self.jobs.get(job_id) is not job or world.now > job.end_time or job.instance_id not in world.instances:
            return
        world.call_at(world.now + _PERIODS[job.frequency], partial(self._run_job, job_id, job))
        if job.api_endpoint != f"/api/v0/instances/{job.instance_id}/":
            return
        if job.request_method == "DELETE":
            world.destroy_instance(job.instance_id)
        elif job.request_body == {"state": "running"}:
            with contextlib.suppress(WorldRejectedError):
                world.start_instance(job.instance_id)
