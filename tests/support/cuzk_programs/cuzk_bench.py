"""`cuzk-bench --addr URL single|batch`. It sends its proofs to cuzk, and reports the rate that the test sets."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from tests.support.cuzk_programs.ipc import get_option, record_event
from tests.support.fake_cuzk import COMPLETED, PROVE_METHOD, make_prove_request, parse_prove_result

parser = argparse.ArgumentParser()
parser.add_argument("--addr", required=True)
commands = parser.add_subparsers(dest="command", required=True)
for name in ("single", "batch"):
    command = commands.add_parser(name)
    command.add_argument("--type", choices=["porep"], required=True)
    command.add_argument("--c1", type=Path, required=True)
command.add_argument("--count", type=int, default=3)
command.add_argument("--concurrency", type=int, default=1)
arguments = parser.parse_args()
proof_s = 3600 / get_option("rate", 60)
proof_ms = round(proof_s * 1000)


def request_proof(number):
    request = make_prove_request(f"bench-{arguments.command}-{number}", arguments.c1.read_bytes())
    try:
        with grpc.insecure_channel(arguments.addr.removeprefix("http://"), [("grpc.enable_http_proxy", 0)]) as channel:
            result = parse_prove_result(channel.unary_unary(PROVE_METHOD)(request))
    except grpc.RpcError:
        sys.exit("Error: transport error")
    return "COMPLETED" if result.status == COMPLETED else "FAILED", result.error


def run_single():
    status, error = request_proof(0)
    print(f"\n=== Proof Result ===\nstatus:    {status}\njob_id:    {os.urandom(16).hex()}")
    if status != "COMPLETED":
        print(f"error:     {error}")
        return
    print(f"timings:   total={proof_ms} ms (queue=0 ms, srs=0 ms, synth=0 ms, gpu={proof_ms} ms)")
    print(f"wall time: {proof_ms} ms\nproof:     1920 bytes (hex: {os.urandom(128).hex()}...)")


def run_batch():
    count, completed_count = arguments.count, 0
    print(f"=== Batch Benchmark ===\nproof type:  porep\ncount:       {count}\nconcurrency: {arguments.concurrency}\n")
    results = ThreadPoolExecutor(arguments.concurrency).map(request_proof, range(count))
    for number, (status, _) in enumerate(results, 1):
        completed_count += status == "COMPLETED"
        print(f"  [{number}/{count}] {status} — {proof_s:.1f}s (prove={proof_ms} ms, queue=0 ms)")
    total_s = proof_s * count
    print(f"\n=== Batch Summary ===\ntotal time:    {total_s:.1f}s")
    print(f"completed:     {completed_count}\nfailed:        {count - completed_count}")
    if completed_count:
        summary = f"avg={proof_s:.1f}s min={proof_s:.1f}s max={proof_s:.1f}s"
        print(f"wall time:     {summary}\nprove time:    {summary}")
        print(
            f"throughput:    {completed_count / total_s * 60:.3f} proofs/min ({total_s / completed_count:.1f}s/proof)"
        )


record_event("bench", command=arguments.command)
{"single": run_single, "batch": run_batch}[arguments.command]()
