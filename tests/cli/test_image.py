"""`vastfleet image build`, with a fake `docker` that records its arguments."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.support.requirements import ROOT
from vastfleet.cli.main import app

NAME = "registry.example.com:5000/cuzk:1.28.4"


@pytest.fixture
def docker_log(tmp_path, monkeypatch):
    (docker := tmp_path / "docker").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/log; [ "$1" != "$FAILING" ]')
    docker.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "log"


def build_image(*arguments):
    return CliRunner().invoke(app, ["image", "build", *arguments])


def test_builds_the_packaged_dockerfile_and_pushes(docker_log):
    result = build_image("--push", NAME, "--build-arg", "CUDA_VERSION=12.8.1")
    assert result.stdout == f'Set image = "{NAME}" under [workload].\n'
    build, push = docker_log.read_text().splitlines()
    options, _, context = build.rpartition(" ")
    assert options == f"build --platform linux/amd64 --target relay --tag {NAME} --build-arg CUDA_VERSION=12.8.1"
    assert (Path(context) / "Dockerfile").samefile(ROOT / "deploy/worker/Dockerfile")
    assert push == f"push {NAME}"


def test_failed_build_is_not_pushed(docker_log, monkeypatch):
    monkeypatch.setenv("FAILING", "build")
    assert str(build_image("--push", NAME).exception) == "`docker build` exited with status 1."
    assert len(docker_log.read_text().splitlines()) == 1


@pytest.mark.parametrize("name", ["registry.example.com:5000/cuzk", "owner/cuzk:latest"])
def test_name_without_version_is_rejected_before_the_build(docker_log, name):
    assert "needs a version tag" in str(build_image(name).exception)
    assert not docker_log.exists()
