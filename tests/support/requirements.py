"""The files, recordings and programs that tests require from outside the package."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RECORDINGS_DIRECTORY = ROOT.parent / "shared/data"
requires_recordings = pytest.mark.skipif(
    not RECORDINGS_DIRECTORY.is_dir(), reason="needs the recordings in ../shared/data"
)


def skip_missing_program(remediation):
    """Skip the test, or fail it in CI, where every test must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(remediation)
