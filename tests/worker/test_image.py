"""The worker image's Dockerfile, read as text: no test builds it."""

import re

import pytest

from vastfleet.cli.image import CONTEXT_DIRECTORY
from vastfleet.config.settings.workload import WorkloadSettings
from vastfleet.planner.offer_search import build_offer_query
from vastfleet.sim.simulation import build_simulated_settings

DOCKERFILE = re.sub(r"^#.*\n", "", (CONTEXT_DIRECTORY / "Dockerfile").read_text(), flags=re.MULTILINE)
STAGES = {
    name: (parent, body)
    for parent, name, body in re.findall(
        r"^FROM (\S+) AS (\S+)$(.*?)(?=^FROM |\Z)", DOCKERFILE, re.MULTILINE | re.DOTALL
    )
}


def get_instructions(stage):
    """Include those of the stages that `stage` extends."""
    parent, body = STAGES[stage]
    return (get_instructions(parent) if parent in STAGES else "") + body


def list_built_stages(stage):
    sources = re.findall(r"--from=(\S+)", get_instructions(stage))
    return {stage}.union(*map(list_built_stages, sources))


@pytest.mark.parametrize(
    ("target", "programs", "packages"),
    [("relay", {"cuzk", "cuzk-bench"}, {"python3-zstandard"}), ("node", {"cuzk", "cuzk-bench", "curio"}, {"aria2"})],
)
def test_target_provides_what_its_mode_requires(target, programs, packages):
    instructions = get_instructions(target)
    assert set(re.findall(r"^COPY .* /usr/local/bin/(\S+)$", instructions, re.MULTILINE)) == programs
    assert {"python3", "python3-grpcio", WorkloadSettings().benchmark_input, *packages} <= set(instructions.split())


def test_default_target_is_relay_and_builds_without_go():
    assert list(STAGES)[-1] == "relay"
    assert list_built_stages("node") - list_built_stages("relay") == {"node", "curio", "go"}


def test_offer_search_requires_cuda_version_of_image():
    cuda_version = float(re.search(r"ARG CUDA_VERSION=(\d+\.\d+)", DOCKERFILE)[1])
    assert build_offer_query(build_simulated_settings()).image_requirements.min_jit_cuda == cuda_version
