"""`cuzk --config FILE`: a gRPC server for `Prove`, and /status. engine.py decides when a proof is done."""

import json
import os
import signal
import sys
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc

from tests.support.cuzk_programs.engine import BUILD_S, POREP_CIRCUIT, SNAP_CIRCUIT, Engine, Job
from tests.support.cuzk_programs.ipc import get_option, record_event
from tests.support.fake_cuzk import (
    COMPLETED,
    FAILED,
    PARAMETER_STEMS,
    POREP,
    SNAP,
    compute_expected_proof,
    decode_message,
    encode_message,
    make_prove_request,
)

SETTINGS = tomllib.loads(Path(sys.argv[sys.argv.index("--config") + 1]).read_text())
PARAMS_PATH = Path(SETTINGS["srs"]["param_cache"])
PCE_FILENAMES = {POREP_CIRCUIT: "pce-porep-32g.bin", SNAP_CIRCUIT: "pce-snap-deals-32g.bin"}
CUDA_ERRORS = {"failed": "an illegal memory access was encountered", "gpu_oom": "out of memory"}
GROTH16_BYTES = 192


class ProofFailedError(Exception):
    """The arguments are the log message and the response's `error_message`."""


def write_log(level, message):
    sys.stdout.write(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ} {level:>5} cuzk_core::engine: {message}\n")


engine = Engine(SETTINGS["memory"], write_log, get_option("pce_build_s", BUILD_S))
condition = threading.Condition()  # guards `engine`


def run_clock():
    time_scale, ram_gib, started_at = get_option("time_scale"), get_option("ram_gib"), time.monotonic()
    while True:
        time.sleep(0.01)
        with condition:
            cached_circuits = set(engine.pce)
            engine.advance_time(int((time.monotonic() - started_at) / time_scale) - engine.now)
            if engine.peak_resident_gib > ram_gib:
                record_event("oom", resident_gib=engine.peak_resident_gib)
                os.kill(os.getpid(), signal.SIGKILL)
            for circuit in engine.pce.keys() - cached_circuits:
                (PARAMS_PATH / PCE_FILENAMES[circuit]).touch()  # saved, and never loaded
                record_event("pce", circuit=circuit.id)
            condition.notify_all()


def check_input(kind, registered_proof):
    """Only the parameter file of `kind` is opened."""
    path = PARAMS_PATH / f"{PARAMETER_STEMS[kind]}.params"
    if registered_proof not in ((3,) if kind == SNAP else (3, 8, 13)):
        error = f"pipelined synthesis currently supports only 32 GiB sectors, got {64 << 30} bytes"
    elif not path.exists():
        error = f"SRS param file not found for {'SnapDeals32G' if kind == SNAP else 'Porep32G'}: {path}"
    else:
        return
    if kind == SNAP:
        raise ProofFailedError(f"SnapDeals parse/SRS load failed error={error}", f"SnapDeals parse failed: {error}")
    raise ProofFailedError(f"Phase 7: C1 parse/SRS load failed error={error}", f"C1 parse failed: {error}")


def get_fault(job_id):
    if job_id.startswith("bench-"):
        return get_option("bench_fault") or (get_option("batch_fault") if job_id.startswith("bench-batch") else None)
    return get_option("fault")


def apply_fault(fault, kind, context):
    if fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "error":
        context.abort(grpc.StatusCode.INTERNAL, "completion channel dropped")
    if fault in CUDA_ERRORS:
        panic = f'cudaMalloc(&d_ptr, n)@sppark/util/gpu_t.cuh:331 failed: "{CUDA_ERRORS[fault]}"'
        sys.stderr.write(f"thread 'tokio-runtime-worker' panicked at supraseal-c2/src/lib.rs:316:9:\n{panic}\n")
        error = f"task 71 panicked with message {json.dumps(panic)}"
        raise ProofFailedError(f"GPU prove start task panicked error={error}", f"GPU start panicked: {error}")
    if kind == POREP and not (PARAMS_PATH / f"{PARAMETER_STEMS[kind]}.vk").exists():
        raise ProofFailedError(
            "Phase 7: PoRep proof self-check error — proof will NOT be returned to caller",
            "PoRep proof self-check failed: assembled proof did not verify",
        )


def corrupt_proof(proof, fault, kind):
    match fault:
        case "short":
            return proof[:1]
        case "flipped_bit":
            return proof[:-1] + bytes([proof[-1] ^ 1])
        case "swapped_partitions":
            return proof[GROTH16_BYTES : 2 * GROTH16_BYTES] + proof[:GROTH16_BYTES] + proof[2 * GROTH16_BYTES :]
        case "other_sector":
            return compute_expected_proof(make_prove_request("other", kind=kind, sector=2**62))
    return proof


def run_job(job, input_bytes):
    """Like cuzk, it cannot be cancelled."""
    started_at, is_bench = time.monotonic(), job.id.startswith("bench-")
    with condition:
        engine.submit_job(job)
        if not is_bench:
            record_event(
                "proving", id=job.id, circuit=job.circuit.id, has_pce=job.circuit in engine.pce, input_bytes=input_bytes
            )
        condition.wait_for(lambda: job.is_proved)
    if not is_bench:
        while time.monotonic() < started_at + get_option("delay_s", 0):
            time.sleep(0.05)
        record_event("proved", id=job.id)


def handle_prove(request, context):
    submit, started_at = decode_message(decode_message(request)[1]), time.monotonic()
    job_id, kind = submit.get(1, b"").decode(), submit.get(2)
    write_log("INFO", f"Prove request_id={job_id} proof_kind={kind} input_size={len(submit.get(10, b''))}")
    job = Job(job_id, SNAP_CIRCUIT if kind == SNAP else POREP_CIRCUIT, is_hung=get_fault(job_id) == "hang")
    if get_fault(job_id) == "freeze":
        os.kill(os.getpid(), signal.SIGSTOP)
    try:
        check_input(kind, submit.get(4))
        run_job(job, len(submit.get(10, b"")))
        apply_fault(fault := get_fault(job_id), kind, context)
    except ProofFailedError as error:
        log_message, error_message = error.args
        write_log("ERROR", log_message)
        return encode_message({1: encode_message({1: job_id, 2: FAILED, 4: error_message})})
    with condition:
        engine.complete_job(job)
    proof, duration_ms = (
        corrupt_proof(compute_expected_proof(request), fault, kind),
        (time.monotonic() - started_at) * 1e3,
    )
    return encode_message({1: encode_message({1: job_id, 2: COMPLETED, 3: proof, 14: int(duration_ms)})})


class StatusHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        with condition:
            status = engine.build_status()
        self.send_response(200 if self.path == "/status" else 404)
        self.end_headers()
        self.wfile.write(json.dumps(status).encode() if self.path == "/status" else b"404 Not Found\n")

    def log_message(self, *_):
        pass


def main():
    record_event("cuzk", settings=SETTINGS, files=sorted(path.name for path in PARAMS_PATH.glob("*")))
    if get_option("no_gpu"):
        sys.exit("No CUDA devices available")
    if panic_log := get_option("panic_log"):
        sys.stderr.write(panic_log)
        sys.exit(101)
    host, port = SETTINGS["daemon"]["status_listen"].split(":")
    status_server = ThreadingHTTPServer((host, int(port)), StatusHandler)
    threading.Thread(target=run_clock, daemon=True).start()
    write_log("INFO", f"cuzk-daemon ready, serving on {SETTINGS['daemon']['listen']}")
    methods = {"Prove": grpc.unary_unary_rpc_method_handler(handle_prove)}
    server = grpc.server(
        ThreadPoolExecutor(32),
        [grpc.method_handlers_generic_handler("cuzk.v1.ProvingEngine", methods)],
        options=[("grpc.max_receive_message_length", 128 << 20), ("grpc.so_reuseport", 0)],
    )
    server.add_insecure_port(SETTINGS["daemon"]["listen"])
    server.start()
    status_server.serve_forever()


main()
