"""
What users stored with an earlier release must always open whole.

Each folder holds files that one commit wrote from simulated data: 6e5abef for ``version_1``, and 3132a4c for
``version_2``, where the kinds that were new are in their own version 1. They must never be written again.
``expected.json`` holds the `figures` of every part of each result, taken before it was written.
"""

import json
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
import torch
from astropy.coordinates import SkyCoord
from astropy.time import Time
from ndcube import NDCube
from sunpy.map import GenericMap

import sunkit_fibril as sf
from sunkit_fibril.fibrils.network.weights import read_model

HERE = Path(__file__).parent
EXPECTED = {name: json.loads((HERE / name / "expected.json").read_text("utf-8")) for name in ("version_1", "version_2")}
READERS = {
    "tracing": sf.FibrilTracing,
    "edited_tracing": sf.FibrilTracing,
    "scan_tracing": sf.FibrilTracing,
    "line_fit": sf.LineFit,
    "reversal_fit": sf.ReversalFit,
    "cloud_fit": sf.CloudFit,
    "measures": sf.LineMeasures,
    "quick_look": sf.QuickLook,
    "segmentation": sf.SpectralSegmentation,
    "som": sf.SpectralSOM,
    "sweep": sf.LatticeSweep,
    "tracks": sf.analysis.FibrilTracks,
    "disk_quality": sf.DiskQuality,
}


def stored(pattern):
    files = sorted(HERE.glob(f"version_*/{pattern}"))
    return pytest.mark.parametrize("path", files, ids=lambda path: f"{path.parent.name}-{path.stem}")


def figures(value):
    """The shape, unit, number of finite values and position-weighted sum of one part of a result."""
    if isinstance(value, GenericMap):
        corner = value.pixel_to_world(0 * u.pix, 0 * u.pix)
        return [*figures(value.data), str(value.unit), value.date.isot, corner.Tx.arcsec, corner.Ty.arcsec]
    if isinstance(value, NDCube):
        return [*figures(value.data), str(value.unit)]
    if isinstance(value, SkyCoord):
        return figures(u.Quantity([value.Tx, value.Ty]))
    if isinstance(value, Time):
        return figures((value - Time("2020-01-01")).to(u.s))
    if isinstance(value, str):
        return [value]
    if np.asarray(value).dtype.kind == "U":
        return np.ravel(value).tolist()
    numbers = np.asarray(value, float).ravel()
    finite = np.flatnonzero(np.isfinite(numbers))
    return [str(np.shape(value)), str(getattr(value, "unit", "")), len(finite), numbers[finite] @ (1 + finite % 7)]


def close_to(expected, rel):
    return [each if isinstance(each, str) else pytest.approx(each, rel=rel) for each in expected]


def part(result, name):
    attribute, _, key = name.partition("/")
    value = getattr(result, attribute)
    return {str(each): value[each] for each in value.keys()}[key] if key else value  # noqa: SIM118


def network_output(path):
    network = read_model(path).network.eval()
    image = torch.arange(1024.0).sin().view(1, 32, 32)
    with torch.no_grad():
        if network.architecture == "default":
            return network(image.view(1, 8, 16, 8)).numpy()
        return network(image, torch.ones_like(image), torch.Generator().manual_seed(0)).numpy()


@stored("*.fits")
def test_a_result_opens_whole_and_can_be_saved_again(path, tmp_path):
    result = READERS[path.stem].read(path)
    result.write(tmp_path / "again.fits")
    for read in (result, READERS[path.stem].read(tmp_path / "again.fits")):
        for name, expected in EXPECTED[path.parent.name][path.stem].items():
            assert figures(part(read, name)) == close_to(expected, 1e-6), name


@stored("*.safetensors")
def test_weights_give_the_same_output_and_trace(path):
    assert figures(network_output(path)) == close_to(EXPECTED[path.parent.name][path.stem]["logits"], 1e-5)
    tracing = sf.trace_fibrils(sf.FibrilTracing.read(HERE / "version_1" / "tracing.fits").image, model=path)
    assert np.isfinite(tracing.probability.data).all()
