"""Installs the package's wheel in a new virtual environment, without the network."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.requirements import ROOT


def install_wheel(directory):
    """Return the environment's `bin` directory. It imports the running environment's dependencies."""
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", directory], cwd=ROOT, check=True)
    venv.create(directory, symlinks=True)
    (site_packages,) = directory.glob("lib/python*/site-packages")
    # Python does not read the .pth files of a directory that is added this way, so the checkout is not importable.
    (site_packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    options = ["--no-index", "--no-deps", "--no-compile", "--ignore-installed", "--disable-pip-version-check"]
    pip_command = [directory / "bin/python", "-I", "-m", "pip", "install", *options, *directory.glob("*.whl")]
    subprocess.run(pip_command, cwd=directory, check=True)
    assert (site_packages / "vastfleet").is_dir()
    return directory / "bin"
