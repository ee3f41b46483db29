import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=20,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real observations."""
    folder = os.environ.get("SUNKIT_FIBRIL_DATA")
    if not folder:
        pytest.skip("set SUNKIT_FIBRIL_DATA to the folder of real observations")
    return Path(folder)
