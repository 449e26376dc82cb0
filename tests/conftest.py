import os
import signal
import sys
import tempfile

import pytest
from hypothesis import HealthCheck, settings

_cache = tempfile.TemporaryDirectory()
os.environ["PYVTABLE_CACHE_DIR"] = (
    _cache.name
)  # so that every run compiles, and the user's is spared

# A shell's background job ignores Ctrl-C, and so would the scripts that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


if sys.platform == "win32":
    import not_on_windows

    def pytest_configure(config):
        config.pluginmanager.register(not_on_windows)


@pytest.fixture
def unraisable(monkeypatch):
    """The exceptions that reach sys.unraisablehook."""
    seen = []

    def hook(report):
        if report.exc_type is KeyboardInterrupt:  # its frames would look like a leak
            report.exc_value.__traceback__ = None
        seen.append(report.exc_value)

    monkeypatch.setattr(sys, "unraisablehook", hook)
    return seen
