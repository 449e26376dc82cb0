import os
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

_cache = tempfile.TemporaryDirectory()
os.environ["PYVTABLE_CACHE_DIR"] = (
    _cache.name
)  # so that every run compiles, and the user's is spared

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def unraisable(monkeypatch):
    """The exceptions that reach sys.unraisablehook."""
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_value))
    return seen
