"""The steps that the relay and node modes share."""

import json
import os
import re
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fake_cuzk import COMPLETED, FAILED, encode_message, make_prove_request
from tests.support.processes import wait_until
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.control.provisioning.release import build_job
from vastfleet.worker import limits
from vastfleet.worker.cuzk import bench, calls, diagnosis
from vastfleet.worker.cuzk.prover import Prover
from vastfleet.worker.cuzk.session import ProvingSession
from vastfleet.worker.cuzk.sizing import CuzkSizing
from vastfleet.worker.cuzk.status import collect_progress_markers, parse_status, truncate_status
from vastfleet.worker.logs import LogShipper
from vastfleet.worker.node.metrics import TaskCounts, build_listen_address, is_registration_at_risk, parse_task_counts
from vastfleet.worker.step_policy import RegistrationConfig
from vastfleet.worker.workload import Attempt, StepFailedError, WorkloadContext


def test_one_daemon_warms_up_benchmarks_and_runs_without_curio(container, manager, cuzk, tmp_path):
    cuzk.set_options(rate=45)
    (cuzk.directory / "bin/curio").unlink()
    params = tmp_path / 'deep/par"ams'
    container.start_with_cuzk(cuzk, params_dir=str(params))
    wait_until(lambda: manager.state == "running" and manager.get_heartbeat_field("engine"))

    assert (manager.rate, manager.get_heartbeat_field("completed"), manager.get_heartbeat_field("progress")) == (
        45,
        0,
        None,
    )
    assert [event["command"] for event in cuzk.read_events("bench")] == ["single", "batch"]
    (daemon,) = cuzk.read_events("cuzk")
    assert daemon["settings"]["srs"]["param_cache"] == str(params)


GPU_OUT_OF_MEMORY_LOG = """INFO cuzk: proving partition 0 on GPU 0
thread '<unnamed>' panicked at src/lib.rs:88:5:
cudaMalloc(&buffer, size)@kernels/ntt.cu:41 failed: "out of memory"
note: set RUST_BACKTRACE=1 for a backtrace
"""


@pytest.mark.parametrize(
    ("options", "settings", "reason"),
    [
        ({}, {"benchmark_input": "/no/c1.json"}, "the image lacks /no/c1.json"),
        ({"no_gpu": True}, {}, "cuzk finds no GPU"),
        ({"panic_log": GPU_OUT_OF_MEMORY_LOG}, {}, "cuzk exited with status 101: the GPU ran out of memory"),
        ({"bench_fault": "gpu_oom"}, {}, "the warm-up proof failed: the GPU ran out of memory"),
        ({"batch_fault": "failed"}, {}, "4 of the benchmark's 4 proofs failed: the GPU failed"),
        ({}, {"cuzk_memory_share": 1}, "ran out of memory (RAM)"),
        ({}, {"cuzk_memory_share": 0.6}, "128 GiB gives cuzk a budget of 76 GiB, and porep requires 85 GiB"),
    ],
)
def test_faulty_instance_fails_with_diagnosis(cuzk, tmp_path, monkeypatch, options, settings, reason):
    cuzk.set_options(**options)
    monkeypatch.setattr("vastfleet.worker.cuzk.prover.read_ram_gb", lambda: 128 * 2**30 / 1e9)
    monkeypatch.setenv("PATH", cuzk.get_environment()["PATH"])
    logs, job = (
        LogShipper(manager_http=None, launch_id=""),
        build_job(WorkloadSettings(**cuzk.get_workload_settings(**settings))),
    )
    prover = Prover(WorkloadContext(job, "", tmp_path, manager_http=None, logs=logs))
    config = RegistrationConfig(
        runner_id=1, skip_benchmark=False, heartbeat_interval_s=0.05, drain_timeout_s=60, params_timeout_s=600
    )

    def run_steps(attempt):
        prover.prepare_instance(attempt)
        prover.run_benchmark(attempt)

    with (tmp_path / "lock").open("w") as lock, pytest.raises(StepFailedError, match=re.escape(reason)):
        run_steps(Attempt("benchmark", config, logs, cuzk.get_environment(), lock.fileno()))


@pytest.mark.parametrize(
    ("gib", "share", "budget_gib", "depth"),
    [(128, None, 99, 2), (256, None, 183, 3), (512, None, 351, 5), (2048, None, 1373, 8), (256, 0.85, 217, 3)],
)
def test_memory_budget_and_pipeline_depth_scale_with_ram(gib, share, budget_gib, depth):
    sizing = CuzkSizing.from_limits(gib, share, thread_count=64)
    assert (sizing.budget_gib, sizing.pipeline_depth) == (budget_gib, depth)


@pytest.mark.parametrize(
    ("settings", "expected_gb"),
    [({}, 47.3), ({"download_gb": 145}, 47.3), ({"download_gb": 2}, 2), ({"mode": "node"}, 145)],
)
def test_required_disk_is_at_most_what_mode_downloads(settings, expected_gb):
    assert build_job(WorkloadSettings(**settings))["min_disk_gb"] == expected_gb


@pytest.mark.parametrize(
    ("cgroup", "files", "expected_count"),
    [
        ("0::/", {"cpu.max": "1150000 100000"}, 12),
        ("0::/", {"cpu.max": "max 100000"}, 96),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "800000", "cpu/cpu.cfs_period_us": "50000"}, 16),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 96),
    ],
)
def test_thread_count_is_limited_by_cgroup_quota(tmp_path, monkeypatch, cgroup, files, expected_count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(96))
    for name, text in {
        "proc/self/cgroup": cgroup,
        **{f"sys/fs/cgroup/{name}": text for name, text in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert limits.read_thread_count(tmp_path) == expected_count


@pytest.mark.parametrize("output", ["", "failed:        0", "failed:        1\nthroughput:    0.762 proofs/min"])
def test_parse_rate_rejects_missing_summary_or_failed_proofs(output):
    with pytest.raises(ValueError, match=r"no summary|failed"):
        bench.parse_rate(output)


@pytest.mark.parametrize(
    "line", ["WARN paramfetch checksum mismatch in param file x, 0a != 0b", "WARN pinned pool: cudaHostAlloc failed"]
)
def test_harmless_warning_has_no_diagnosis(line):
    assert diagnosis.classify_line(line) is None


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("GPU prove start task panicked error=task 7 panicked", "faulty GPU"),
        ("GPU prove start failed error=x", "faulty GPU"),
        ("GPU start panicked: task 7 panicked", "faulty GPU"),
        ("partition GPU proving task panicked", "faulty GPU"),
        ("partition GPU proving failed", "faulty GPU"),
        ("partition 3 GPU prove failed: x", "faulty GPU"),
        ("partition synthesis failed", "input"),
        ("partition synthesis task panicked", "input"),
        ("Phase 7: C1 parse/SRS load failed error=expected value", "input"),
        ("SnapDeals parse failed: SRS param file not found for SnapDeals32G", "file is missing"),
        ("Phase 7: PoRep proof self-check FAILED", "invalid proof"),
        ("Phase 7: PoRep proof self-check error", "verifying key"),
        (r'GPU start panicked: "cudaMalloc(&p, n)@gpu_t.cuh:331 failed: \"out of memory\""', "GPU ran out of memory"),
        ('cudaHostAlloc(&p, n, 0)@groth16_srs.cuh:1 failed: "out of memory"', "(RAM)"),
        ("memory allocation of 4294967296 bytes failed", "(RAM)"),
    ],
)
def test_cuzk_log_line_or_error_message_has_diagnosis(line, cause):
    assert cause in diagnosis.classify_line(line)


def test_error_message_is_diagnosed_until_next_completed_proof():
    results = [{2: FAILED, 4: "GPU start panicked: task 7 panicked"}, {2: COMPLETED}]
    daemon = SimpleNamespace(classifier=diagnosis.FailureClassifier("cuzk"))
    session = ProvingSession(daemon, lambda *_: encode_message({1: encode_message(results.pop(0))}))
    session.prove_request(make_prove_request("failed"), timeout_s=60)
    assert "faulty GPU" in daemon.classifier.diagnosis
    session.prove_request(make_prove_request("completed"), timeout_s=60)
    assert daemon.classifier.diagnosis is None


def test_general_line_does_not_replace_specific_diagnosis():
    classifier = diagnosis.FailureClassifier("cuzk")
    for line in (*GPU_OUT_OF_MEMORY_LOG.splitlines(), "GPU prove start task panicked"):
        classifier.handle_line(line)
    assert "the GPU ran out of memory" in classifier.diagnosis


def test_finished_partition_is_progress_but_arrival_or_removal_of_job_is_not():
    def collect_markers(**done_counts):
        jobs = [{"job_id": job_id, "partitions_done": count} for job_id, count in done_counts.items()]
        return collect_progress_markers({"pipelines": jobs})

    assert collect_markers(a=4) - collect_markers(a=3)
    assert not collect_markers(a=3, c=0) - collect_markers(a=3, b=10)


@pytest.mark.parametrize(
    ("status", "line", "cause"),
    [
        (132, "", "CPU lacks an instruction"),
        (
            127,
            "cuzk: error while loading shared libraries: libcuda.so.1: cannot open shared",
            "no NVIDIA driver",
        ),
        (
            1,
            "GPU prove failed: no kernel image is available for execution on the device",
            "no code for this GPU",
        ),
        (1, "\x1b[31mERROR\x1b[0m something new", "ERROR something new"),
    ],
)
def test_exit_is_described_by_status_then_known_line_then_last_line(status, line, cause):
    classifier = diagnosis.FailureClassifier("cuzk")
    classifier.handle_line(line)
    assert cause in classifier.describe_exit(status)


def test_registration_is_at_risk_only_after_four_missed_keepalives_within_timeout():
    assert is_registration_at_risk([0, 5000, 5060, 5120, 5180])
    assert not is_registration_at_risk([0, 5000, 5060, 5120])
    assert not is_registration_at_risk([0, 60, 120])


def test_oversized_status_is_truncated_to_fit_heartbeat():
    status = {"counters": {"total_completed": 3}, "pipelines": [{"job_id": "x" * 99}] * 1000}
    assert truncate_status(parse_status(json.dumps(status))) == {"counters": {"total_completed": 3}}


@given(st.text(), st.binary(max_size=300), st.integers(0, 4))
def test_request_id_and_status_are_parsed_from_valid_messages(name, data, status):
    assert calls.parse_request_id(make_prove_request(name, data)) == name.encode()
    assert calls.is_completed(encode_message({1: encode_message({3: data, 1: name, 2: status})})) == (
        status == COMPLETED
    )


@given(st.binary())
def test_protobuf_parser_accepts_arbitrary_bytes(data):
    assert calls.parse_request_id(data) in data
    assert calls.is_completed(data) in (True, False)


@given(st.integers(1, 10**9), st.integers(1, 10**6), st.integers(1, 9999))
def test_listen_addresses_differ_if_either_id_differs(provider_instance_id, runner_id, offset):
    id_pairs = [
        (provider_instance_id, runner_id),
        (provider_instance_id + offset, runner_id),
        (provider_instance_id, runner_id + offset),
    ]
    assert len({build_listen_address(*id_pair, 20000) for id_pair in id_pairs}) == 3


def test_task_counts_are_parsed_from_curio_metrics():
    metrics_text = """
curio_harmonytask_active_tasks{task_name="PSProve"} 2
curio_harmonytask_active_tasks{task_name="SendMessage"} 1
curio_harmonytask_active_tasks{task_name="bg:PShareRequest"} 1
curio_harmonytask_tasks_completed{node="a",task_name="UpdateProve"} 1e+06
curio_harmonytask_tasks_completed{task_name="SendMessage"} 8
curio_harmonytask_tasks_failed{task_name="PoRep"} 4
"""
    assert parse_task_counts(metrics_text) == TaskCounts(active_proofs=2, active_tasks=3, completed_proofs=1_000_000)
    assert parse_task_counts("go_goroutines 12") is None


def test_token_inside_secret_is_redacted():
    logs = LogShipper(manager_http=None, launch_id="")
    logs.add_secrets(["eyJhbGciOi.eyJBbGxvdyI6.c2lnbg:/ip4/127.0.0.1/tcp/1234/http"])
    assert logs.redact_secrets("Bearer eyJhbGciOi.eyJBbGxvdyI6.c2lnbg refused") == "Bearer [secret] refused"
