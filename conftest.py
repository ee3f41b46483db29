"""What the tests and the docstring examples share: no windows, no downloads, and no figures left open."""

import os

import matplotlib.pyplot as plt
import pytest
from astropy.utils import iers

# The test processes inherit this. With more threads than cores, PyTorch's spend most of their time waiting.
os.environ.setdefault("OMP_NUM_THREADS", "1")
plt.switch_backend("agg")
# astropy 7 fetches Earth's rotation table whenever sunpy places an observatory.
iers.conf.auto_download = False


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
