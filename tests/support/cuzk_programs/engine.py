"""A model of cuzk's memory budget, in steps of one second. Sizes are in GiB. There is no I/O."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

GIB = 1 << 30
BUILD_GIB, BUILD_S = 14, 47
SRS_LOAD_S = 20
PEAK_FACTOR = 20 / 14  # a PoRep partition's resident size over its reservation; assumed for Snap too
RETENTION_S = 30  # of a completed job in /status


class Circuit(NamedTuple):
    id: str
    proof_kind: str
    srs_gib: float
    pce_gib: float
    partition_gib: float
    partition_count: int
    partition_s: int


POREP_CIRCUIT = Circuit("porep-32g", "porep-c2", 44, 25.7, 14, 10, 35)
SNAP_CIRCUIT = Circuit("snap-32g", "snap-update", 33, 17, 9, 16, 22)


def parse_duration_s(text):
    """Like cuzk, return 5 minutes for anything but an integer with an optional `m` or `s`."""
    number, factor = (text[:-1], 60) if text.endswith("m") else (text.removesuffix("s"), 1)
    return int(number) * factor if number.isdecimal() else 300


def parse_budget_gib(text):
    number = text.removesuffix("GiB")
    return int(number) if number.isdecimal() else 50


@dataclass(eq=False)
class Job:
    id: str
    circuit: Circuit
    is_hung: bool = False  # its first partition never ends
    registered_at: float = math.inf  # once its SRS is loaded
    completed_at: float = math.inf
    started_count: int = 0
    done_count: int = 0
    end_times: list[float] = field(default_factory=list)  # of the partitions in flight

    @property
    def is_proved(self):
        return self.done_count == self.circuit.partition_count


@dataclass(eq=False)
class Build:
    """A thread that polls for BUILD_GIB, builds the PCE, and polls for the PCE's size while it keeps BUILD_GIB."""

    circuit: Circuit
    built_at: float | None = None


class Engine:
    def __init__(self, memory_settings, write_log, build_s=BUILD_S):
        self.budget_gib = parse_budget_gib(memory_settings["total_budget"])
        self.now = self.peak_resident_gib = 0
        self.builds = []
        self.srs, self.pce = {}, {}  # the time of the last use, by circuit
        self._min_idle_s = parse_duration_s(memory_settings.get("eviction_min_idle", "5m"))
        self._write_log, self._build_s = write_log, build_s
        self._queue, self._jobs = [], []
        self._pipelines = {}  # a job that fails in a partition stays here
        self._completed_by_kind = Counter()
        self._is_notified = False  # a blocked reservation is retried only after an arrival or a release

    @property
    def used_gib(self):
        build_gib = sum(BUILD_GIB for build in self.builds if build.built_at is not None)
        return self._cache_gib + self._partition_gib + build_gib

    @property
    def resident_gib(self):
        build_gib = sum(build.circuit.pce_gib for build in self.builds if build.built_at is not None)
        return self._cache_gib + self._partition_gib * PEAK_FACTOR + build_gib

    @property
    def _cache_gib(self):
        return sum(circuit.srs_gib for circuit in self.srs) + sum(circuit.pce_gib for circuit in self.pce)

    @property
    def _partition_gib(self):
        return sum(len(job.end_times) * job.circuit.partition_gib for job in self._jobs)

    def submit_job(self, job):
        self._queue.append(job)
        self._is_notified = True

    def complete_job(self, job):
        job.completed_at = self.now
        self._completed_by_kind[job.circuit.proof_kind] += 1

    def advance_time(self, seconds):
        end = self.now + seconds
        while self.now < end and (self._queue or self._jobs or self.builds):
            self.now += 1
            self._end_partitions()
            if self._is_notified:  # waiting partitions are woken at once, so they precede the polling builds
                self._is_notified = False
                self._register_jobs()
                self._start_partitions()
            for build in list(self.builds):
                self._poll_build(build)
            self.peak_resident_gib = max(self.peak_resident_gib, self.resident_gib)
        self.now = end

    def _end_partitions(self):
        for job in self._jobs:
            remaining = [end_time for end_time in job.end_times if end_time > self.now]
            self._is_notified |= remaining != job.end_times
            job.done_count += len(job.end_times) - len(remaining)
            job.end_times = remaining
        self._jobs = [job for job in self._jobs if not job.is_proved]

    def _register_jobs(self):
        while self._queue:
            job, circuit = self._queue[0], self._queue[0].circuit
            if circuit not in self.srs:
                if not self._wait_for_budget(circuit.srs_gib):
                    return
                self.srs[circuit] = self.now + SRS_LOAD_S
                self._write_log("INFO", f"loading SRS from disk circuit_id={circuit.id}")
            if self.srs[circuit] > self.now:
                self._is_notified = True
                return
            self.srs[circuit] = job.registered_at = self.now
            self._jobs.append(self._queue.pop(0))
            self._pipelines[job.id] = job
            if circuit in self.pce:
                self.pce[circuit] = self.now
            else:  # cuzk does not check for a build in progress
                name = "PoRep 32G" if circuit is POREP_CIRCUIT else "SnapDeals"
                self._write_log("INFO", f"background PCE extraction starting for {name}")
                self.builds.append(Build(circuit))
                self._poll_build(self.builds[-1])

    def _start_partitions(self):
        for job in self._jobs:
            while job.started_count < job.circuit.partition_count:
                if not self._wait_for_budget(job.circuit.partition_gib):
                    return
                is_hung = job.is_hung and not job.started_count
                job.end_times.append(math.inf if is_hung else self.now + job.circuit.partition_s)
                job.started_count += 1

    def _poll_build(self, build):
        """Polling never evicts."""
        circuit, available_gib = build.circuit, self.budget_gib - self.used_gib
        if build.built_at is None:
            if available_gib >= BUILD_GIB:
                build.built_at = self.now + self._build_s
        elif build.built_at <= self.now and (circuit in self.pce or available_gib >= circuit.pce_gib):
            if circuit not in self.pce:
                self.pce[circuit] = self.now
                self._write_log("INFO", f"PCE cached circuit_id={circuit.id}")
            self.builds.remove(build)
            self._is_notified = True

    def _wait_for_budget(self, size_gib):
        """Evict idle entries, oldest first, until `size_gib` is available. Return False if the caller blocks."""
        if size_gib > self.budget_gib:
            self._write_log("WARN", "acquire request exceeds total budget — will block until possible")
        while self.used_gib + size_gib > self.budget_gib:
            entries = [(used_at, "pce", circuit) for circuit, used_at in self.pce.items()]
            entries += [(used_at, "srs", circuit) for circuit, used_at in self.srs.items() if self._is_unused(circuit)]
            if not entries or self.now - min(entries)[0] < self._min_idle_s:
                return False
            _, cache_name, circuit = min(entries)
            del getattr(self, cache_name)[circuit]
            self._write_log("INFO", f"evicted for memory pressure entry={cache_name}:{circuit.id}")
        return True

    def _is_unused(self, circuit):
        return all(job.circuit is not circuit for job in self._jobs)

    def build_status(self):
        self._pipelines = {job.id: job for job in self._pipelines.values() if self.now < job.completed_at + RETENTION_S}
        total_bytes, used_bytes = self.budget_gib * GIB, int(self.used_gib * GIB)
        idle = {"state": "idle", "current_job": None, "current_partition": None, "busy_secs": None}
        buffers = ("synth_in_flight", "provers_in_flight", "aux_in_flight", "shells_in_flight", "pending_handles")
        return {
            "uptime_secs": self.now,
            "memory": {
                "total_bytes": total_bytes,
                "used_bytes": used_bytes,
                "available_bytes": total_bytes - used_bytes,
            },
            "synthesis": {
                "max_concurrent": self.budget_gib // SNAP_CIRCUIT.partition_gib,
                "active": sum(len(job.end_times) for job in self._jobs),
            },
            "pipelines": [self._describe_job(job) for job in self._pipelines.values()],
            "gpu_workers": [{"worker_id": number, "gpu_ordinal": 0, **idle} for number in range(2)],
            "allocations": {
                "srs": [
                    self._describe_entry(circuit, circuit.srs_gib, used_at, self._is_unused(circuit))
                    for circuit, used_at in self.srs.items()
                    if used_at <= self.now
                ],
                "pce": [
                    self._describe_entry(circuit, circuit.pce_gib, used_at, True)
                    for circuit, used_at in self.pce.items()
                ],
            },
            "counters": {
                "total_completed": self._completed_by_kind.total(),
                "total_failed": 0,  # cuzk counts only a failed self-check
                "completed_by_kind": dict(self._completed_by_kind),
                "failed_by_kind": {},
                "queue_depth": max(0, len(self._queue) - 1),
            },
            "buffers": dict.fromkeys(buffers, 0),
        }

    def _describe_entry(self, circuit, size_gib, used_at, is_evictable):
        age = {"last_used_secs_ago": self.now - used_at if is_evictable else 0}
        return {"circuit_id": circuit.id, "bytes": int(size_gib * GIB), **age, "evictable": is_evictable}

    def _describe_job(self, job):
        pending_count = job.circuit.partition_count - job.started_count
        states = ["done"] * job.done_count + ["synthesizing"] * len(job.end_times) + ["pending"] * pending_count
        return {
            "job_id": job.id,
            "proof_kind": job.circuit.proof_kind,
            "started_secs_ago": self.now - job.registered_at,
            "total_partitions": job.circuit.partition_count,
            "partitions_done": job.done_count,
            "partitions": [
                {"index": index, "state": state, "synth_ms": None, "gpu_ms": None} for index, state in enumerate(states)
            ],
        }
