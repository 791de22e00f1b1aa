"""Worker components that are tested without a worker process."""

import ast
import io
import json
import sys
import time
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vastfleet.control.provisioning.bundle import build_bundle
from vastfleet.worker import limits, step_policy
from vastfleet.worker.custom import apply_status_line, parse_rate
from vastfleet.worker.logs import LogBuffer, LogShipper
from vastfleet.worker.runner import ResourceRequirements, StepRunner
from vastfleet.worker.state_directory import StateDirectory
from vastfleet.worker.step_policy import ManagerResponse, RegistrationConfig, StepProgress
from vastfleet.worker.workload import PermanentStepError, StepFailedError, WorkloadStatus

JOB = {"mode": "custom", "run": "echo 'é' \"$HOME\""}


def test_bundle_depends_only_on_code_and_job():
    bundle = build_bundle(JOB)
    assert bundle == build_bundle(dict(reversed(JOB.items()))) != build_bundle(JOB | {"run": "true"})
    archive = zipfile.ZipFile(io.BytesIO(bundle))
    assert json.loads(archive.read("job.json")) == JOB
    assert {member.date_time for member in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}


def test_bundle_is_valid_python_3_8_and_imports_only_stdlib_and_grpcio():
    archive = zipfile.ZipFile(io.BytesIO(build_bundle(JOB)))
    imported = set()
    for name in archive.namelist():
        if name.startswith("vastfleet/"):
            for node in ast.walk(ast.parse(archive.read(name), feature_version=(3, 8))):
                if isinstance(node, ast.Import):
                    imported |= {alias.name for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    imported.add(node.module)
    assert {"json"} < {module.partition(".")[0] for module in imported} <= {*sys.stdlib_module_names, "grpc"}


@pytest.mark.parametrize(
    ("cgroup", "limit_files", "expected_gb"),
    [
        ("0::/", {"memory.max": "64000000000"}, 64),
        ("0::/", {"memory.max": "max"}, 512),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "32000000000"}, 32),
        ("5:cpu:/docker/x\n4:memory:/docker/x", {"memory/memory.limit_in_bytes": "16000000000"}, 16),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, 512),
        ("0::/", {"memory.max": "179000000000", "memory.low": "129000000000"}, 129),
        ("0::/a", {"a/memory.low": "0", "memory.low": "250000000"}, 512),
        ("4:memory:/docker/x", {"memory/memory.soft_limit_in_bytes": "129000000000"}, 129),
        ("", {}, 512),
    ],
)
def test_ram_is_lowest_of_cgroup_limits_and_machine_memory(tmp_path, cgroup, limit_files, expected_gb):
    files = {"proc/meminfo": "MemTotal:  500000000 kB\nMemFree: 1 kB\n", "proc/self/cgroup": cgroup}
    files |= {f"sys/fs/cgroup/{name}": f"{limit}\n" for name, limit in limit_files.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.read_ram_gb(tmp_path) == expected_gb


@pytest.mark.parametrize("line", ["", "nan", "inf", "1e999", "-3", "45 proofs/h"])
def test_parse_rate_rejects_line_that_is_not_a_finite_non_negative_number(line):
    with pytest.raises(StepFailedError, match="proofs per hour"):
        parse_rate(line)


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(step_policy.STEPS), st.text() | st.floats().map(str))
def test_progress_stays_in_range_for_any_output(step, text):
    status = apply_status_line(
        WorkloadStatus(is_busy=True, proof_count=0, progress=0.5), step, f"vastfleet: progress {text}"
    )
    assert 0 <= status.progress <= 1


def test_done_line_counts_a_proof_only_in_run_step():
    status = WorkloadStatus(is_busy=True, proof_count=0)
    assert [apply_status_line(status, step, "vastfleet: done").proof_count for step in step_policy.STEPS] == [0, 0, 1]


def test_failure_count_resets_after_run_with_a_proof_or_long_duration():
    assert step_policy.count_consecutive_failures(4, "run", duration_s=5, proof_count=0) == 5
    assert step_policy.count_consecutive_failures(4, "run", duration_s=5, proof_count=1) == 1
    assert step_policy.count_consecutive_failures(4, "run", duration_s=600, proof_count=0) == 1
    assert step_policy.count_consecutive_failures(3, "prepare", duration_s=600, proof_count=0) == 4


def test_log_buffer_keeps_newest_lines_and_counts_dropped_lines_on_overflow():
    buffer = LogBuffer()
    lines = [f"{number:099}" for number in range(20_000)]
    for line in lines:
        buffer.append_line(line)
    drop_message, *kept_lines = b"".join(iter(buffer.pop_batch, b"")).decode().splitlines()
    assert len(kept_lines) == 512 * 1024 // 100
    assert (drop_message, kept_lines) == (f"[{len(lines) - len(kept_lines)} lines dropped]", lines[-len(kept_lines) :])


@pytest.mark.parametrize(
    ("released_record", "expected"),
    [
        ('{"prepare_begun": true, "prepared": false, "rate": null}', StepProgress(has_begun_prepare=True)),
        (
            '{"prepare_begun": true, "prepared": true, "rate": 45.5}',
            StepProgress(has_begun_prepare=True, is_prepared=True, rate=45.5),
        ),
    ],
)
def test_record_json_of_release_0_1_0_loads_and_saves_unchanged(tmp_path, released_record, expected):
    record_path, state_directory = tmp_path / "record.json", StateDirectory(tmp_path)
    record_path.write_text(released_record)
    assert state_directory.load_progress() == expected
    record_path.unlink()
    state_directory.save_progress(expected)
    assert record_path.read_text() == released_record


@pytest.mark.parametrize("content", ["", '{"prepared": tr', "[]", "null", "{}"])
def test_invalid_record_json_loads_as_no_progress(tmp_path, content):
    (tmp_path / "record.json").write_text(content)
    assert StateDirectory(tmp_path).load_progress() == StepProgress()


def run_steps(workload, state_path):
    logs, requirements = LogShipper(manager_http=None, launch_id=""), ResourceRequirements(ram_gb=0, disk_gb=0)
    runner = StepRunner(workload, requirements, StateDirectory(state_path), logs, lock_fd=-1)
    config = RegistrationConfig(1, True, heartbeat_interval_s=0.01, drain_timeout_s=60, params_timeout_s=60)
    runner.manager_response = ManagerResponse(config, expected_step="run", command="run")
    runner.is_manager_reachable = True
    runner.run_steps()
    return runner


def test_last_failure_message_is_one_line_of_at_most_300_characters(tmp_path):
    errors = [StepFailedError("first\nsecond " + "x" * 400), PermanentStepError("ends run_steps")]

    class FailingWorkload:
        def run_job(self, attempt):
            raise errors.pop(0)

        def get_status(self):
            return WorkloadStatus(is_busy=False, proof_count=0)

    runner = run_steps(FailingWorkload(), tmp_path)
    assert runner.last_failure == {"phase": "run", "message": "first second " + "x" * 287}


@pytest.mark.parametrize(
    ("is_ready", "expected_error"), [(False, "cuzk failed (5 consecutive failures)"), (True, "ends run_steps")]
)
def test_long_run_resets_failure_count_only_after_its_warm_up(tmp_path, monkeypatch, is_ready, expected_error):
    monkeypatch.setattr(step_policy, "_MIN_HEALTHY_RUN_S", 0.01)
    errors = [*[StepFailedError("cuzk failed")] * 5, PermanentStepError("ends run_steps")]

    class SlowFailingWorkload:
        def run_job(self, attempt):
            time.sleep(0.1)
            raise errors.pop(0)

        def get_status(self):
            return WorkloadStatus(is_busy=False, proof_count=0, is_ready=is_ready)

    assert run_steps(SlowFailingWorkload(), tmp_path).fatal_error == expected_error
