import subprocess
import sys

import pytest
from hypothesis import settings

import synthetic

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def database(tmp_path):
    """Six overlapping views, not yet matched."""
    return synthetic.write_database(tmp_path / "database.db", synthetic.orbit())


@pytest.fixture(scope="session")
def command():
    """Run `colmap-plugins` with these arguments in a process of its own."""

    def run(*arguments, **options):
        words = [sys.executable, "-m", "colmap_plugins", *map(str, arguments)]
        return subprocess.run(words, capture_output=True, text=True, timeout=300, **options)

    return run
