"""What only a new process can show. One serves for all, since its imports take seconds."""

import os
import subprocess
import sys

SCRIPT = """
import multiprocessing, sys
import sunkit_fibril as sf

# Subpackages resolve after a plain import.
sf.fibrils.metrics.fcfp, sf.visualization.tracing.plot_fibrils

from astropy.io import fits
from sunkit_fibril.cli import main

cube, image = sf.data.simulate_scan(shape=(32, 32)).cube, sf.data.simulate_fibrils(shape=(96, 96)).image
fits.writeto("scan.fits", cube.data, cube.wcs.to_header())
image.save("frame.fits")
for command in ["fit scan.fits", "segment scan.fits", "trace frame.fits --method threshold"]:
    assert main(command.split()) == 0, command
assert "torch" not in sys.modules, "only the network may import torch"
assert "sklearn" not in sys.modules, "only the sweep of lattices may import scikit-learn"

import dask.array
from sunkit_fibril._world.cube.blocks import load

def work(_):
    return len(sf.trace_fibrils(image, device="cpu", samples=2).catalog), load(dask.array.ones(8, chunks=2)).sum()

# The parent has used PyTorch's and Dask's threads before it forks.
if multiprocessing.get_all_start_methods()[0] != "spawn":
    expected = work(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(work, [0]).get(timeout=120) == expected
"""


def test_imports_are_lazy_and_a_forked_child_works(tmp_path):
    environment = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], "2")
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, check=True)
    results = {path.name for path in tmp_path.glob("*.*.fits")}
    assert results == {"scan.lines.fits", "scan.classes.fits", "frame.fibrils.fits"}
