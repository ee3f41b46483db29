"""What the tests and the docstring examples share: no windows, no downloads, and no figures left open."""

import matplotlib.pyplot as plt
import pytest
from astropy.utils import iers

plt.switch_backend("agg")
# astropy 7 fetches Earth's rotation table whenever sunpy places an observatory.
iers.conf.auto_download = False


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
