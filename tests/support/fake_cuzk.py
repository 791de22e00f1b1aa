"""Fakes of an instance's `cuzk`, `cuzk-bench` and `curio` programs, with their real wire and output formats.

    cuzk = FakeCuzk(tmp_path / "cuzk", delay_s=0.2)
    with create_deployment(tmp_path, workload=cuzk.get_workload_settings()) as deployment:
        deployment.start_container(instance_id, **cuzk.get_environment())
        ...
        request = make_prove_request("porep-1000-7", vanilla=b"...")
        assert parse_prove_result(response).proof == compute_expected_proof(request)

Instances may share a FakeCuzk. Give an instance its own for separate options or events.
`set_options` also affects programs that are already running, except for the first three options:

| Option | Default | Effect |
|---|---|---|
| `ram_gib` | 128 | The MemTotal that the worker reads, above which cuzk is killed. The offer's `ram_mb` is separate. |
| `time_scale` | 0.0005 | Real seconds per modelled second. A PoRep partition takes 35 modelled seconds. |
| `pce_build_s` | 47 | Modelled seconds. On a slow disk, saving the PCE makes its build outlast the first proof. |
| `delay_s` | 0 | The minimum real duration of each proof, including those in progress |
| `fault` | None | Each proof's outcome, from the table below |
| `bench_fault` | None | The outcome of cuzk-bench's proofs, which ignore `delay_s` and `fault` |
| `batch_fault` | None | Like `bench_fault`, for the proofs after the warm-up |
| `panic_log` | None | Text that cuzk writes to stderr at startup, before it exits with status 101 |
| `rate` | 60 | The proofs per hour that cuzk-bench reports |
| `no_gpu` | False | cuzk exits at startup |
| `fetch` | None | fetch-params `"stalls"` halfway, is `"interrupted"` or finds a file `"corrupt"` |
| `tasks`, `proved` | 0 | The counts of active and completed PoRep tasks in `curio run` |
| `curio_says` | None | A line that `curio run` logs repeatedly |
| `cli_fails` | False | `curio cli` cannot reach the database |

| Fault | Outcome |
|---|---|
| `"failed"`, `"gpu_oom"` | A CUDA error in the log and in `error_message` |
| `"error"`, `"crash"` | A gRPC error; SIGKILL |
| `"hang"`, `"freeze"` | One partition never ends, while /status responds; SIGSTOP |
| `"short"`, `"flipped_bit"`, `"swapped_partitions"`, `"other_sector"` | An invalid proof with the status COMPLETED |

`read_events(kind)` returns dicts with a `pid`. The kinds are `cuzk` (at startup: `settings`, `files`), `proving` (`id`,
`circuit`, `has_pce`, `input_bytes`) and `proved` (`id`; neither for cuzk-bench), `pce` (`circuit`), `oom`
(`resident_gib`), `bench` (`command`), `fetch`, `curio` (at startup: `listen`, `name`, `layers`, `env`), `cordon` and
`uncordon`. The programs are in tests/support/cuzk_programs/.
"""

import hashlib
import json
import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple
lazy from importlib.resources import files

lazy from google.protobuf import empty_pb2, unknown_fields

lazy from tests.support.fake_gateway import get_shared_gateway
lazy from tests.support.groth16 import prove_snap
lazy from vastfleet.relay.server.protobuf import encode_message
lazy from vastfleet.sim.rehearsal.fake_cuzk import compute_fake_proof

PROVE_METHOD = "/cuzk.v1.ProvingEngine/Prove"
POREP, SNAP, WINDOW_POST, WINNING_POST = 1, 2, 3, 4
COMPLETED, FAILED = 1, 2
COMM_R_OLD, COMM_R_NEW, COMM_D_NEW = 30, 31, 32
DOWNLOAD_BYTES = 1_000_000
PARAMETER_STEMS = {
    POREP: "v28-stacked-proof-of-replication-merkletree-poseidon_hasher-8-8-0-sha256_hasher-"
    "82a357d2f2ca81dc61bb45f4a762807aedee1b0a53fd6c4e77b46a01bfef7820",
    SNAP: "v28-empty-sector-update-merkletree-poseidon_hasher-8-8-0-"
    "3b7f44a9362e3985369454947bc94022e118211e49fd672d52bec1cbfd599d18",
}


class FakeCuzk:
    def __init__(self, directory, **options):
        self.directory = Path(directory)
        (self.directory / "bin").mkdir(parents=True)
        (self.directory / "c1.json").write_text('{"SectorNum": 1, "Phase1Out": "", "SectorSize": 34359738368}')
        (self.directory / "events").touch()
        (self.directory / "cgroup").touch()
        variables = {"FAKE_CUZK_DIRECTORY": directory, "PYTHONPATH": Path(__file__).parents[2]}
        assignments = " ".join(f"{name}={shlex.quote(str(path))}" for name, path in variables.items())
        for name in ("cuzk", "cuzk-bench", "curio"):
            module = f"tests.support.cuzk_programs.{name.replace('-', '_')}"
            program = self.directory / "bin" / name
            program.write_text(f'#!/bin/sh\n{assignments} exec {shlex.quote(sys.executable)} -u -m {module} "$@"\n')
            program.chmod(0o755)
        self._options = {}
        self.set_options(**{"download_bytes": DOWNLOAD_BYTES, "ram_gib": 128, "time_scale": 0.0005} | options)

    def get_environment(self):
        """Return the variables for `Deployment.start_container`. PATH has this Python, as relay mode needs grpcio."""
        return {
            "PATH": f"{self.directory}/bin:{Path(sys.executable).parent}:{os.defpath}",
            "PYTHONPATH": str(files("vastfleet.sim.rehearsal") / "site"),
            "FAKE_CUZK_DIRECTORY": str(self.directory),
        }

    def get_workload_settings(self, **overrides):
        """Return `[workload]` settings under which any number of instances qualify on one small machine."""
        return {
            "mode": "relay",
            "image": "example/cuzk:1.28.4",
            "min_ram_gb": 1,
            "download_gb": DOWNLOAD_BYTES / 1e9,
            "benchmark_input": str(self.directory / "c1.json"),
            "cuzk_port": 0,
            **get_shared_gateway().get_workload_settings(),
            **overrides,
        }

    def set_options(self, **options):
        self._options |= options
        if "ram_gib" in options:
            (self.directory / "meminfo").write_text(f"MemTotal: {options['ram_gib'] << 20} kB\n")
        (self.directory / "options.part").write_text(json.dumps(self._options))
        (self.directory / "options.part").replace(self.directory / "options")

    def read_events(self, *kinds):
        *lines, _partial_line = (self.directory / "events").read_text().split("\n")
        return [event for event in map(json.loads, lines) if event["kind"] in kinds]


class ProveResult(NamedTuple):
    job_id: str
    status: int
    proof: bytes
    error: str


def compute_expected_proof(request):
    """Return the proof for a serialized ProveRequest. A Snap proof is valid, and a PoRep proof has the real length."""
    submit = decode_message(decode_message(request)[1])
    if submit.get(2) == SNAP:
        return prove_snap(submit[COMM_R_OLD], submit[COMM_D_NEW], submit[COMM_R_NEW])
    return compute_fake_proof(request)


def make_prove_request(
    request_id, vanilla=b"vanilla", kind=POREP, miner=1000, sector=1, *, registered_proof=None, sector_size=32 << 30
):
    """Build a request as Curio does. `registered_proof` defaults to the 32 GiB type of `kind`."""
    if registered_proof is None:
        registered_proof = 3 if kind == SNAP else 8
    fields = {1: request_id, 2: kind, 3: sector_size, 4: registered_proof}
    fields |= {11 if kind == SNAP else 10: vanilla, 20: sector, 21: miner}
    if kind == SNAP:
        for number in (COMM_R_OLD, COMM_R_NEW, COMM_D_NEW):  # little-endian, and below the group order
            fields[number] = hashlib.sha256(f"{number}-{miner}-{sector}".encode()).digest()[:31] + b"\0"
        if request_id.startswith("ps-"):  # the market's Snap requests have no sector_size
            del fields[3]
    return encode_message({1: encode_message(fields)})


def parse_prove_result(response):
    fields = decode_message(decode_message(response)[1])
    return ProveResult(fields.get(1, b"").decode(), fields.get(2, 0), fields.get(3, b""), fields.get(4, b"").decode())


def decode_message(message):
    """Decode with the protobuf library, so that tests cannot share a bug with the relay's own decoder."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return {field.field_number: field.data for field in fields}
