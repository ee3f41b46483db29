import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits

import sunkit_fibril as sf
from sunkit_fibril.cli import main

X = np.linspace(-1.5, 1.5, 17)


def write(path, line, shift):
    data = np.random.default_rng(0).normal(1 - 0.7 * np.exp(-3 * (X - shift) ** 2)[:, None, None], 0.002, (17, 12, 12))
    header = sf.data.simulate_scan(shape=(12, 12), wavelengths=(line + X) * u.AA).cube.wcs.to_header()
    del header["RESTWAV"]
    fits.writeto(path, data, header)


@pytest.mark.filterwarnings("ignore:.*but the quiet Sun's line lies at")
@pytest.mark.parametrize("model_free", [False, True])
def test_each_line_of_a_run_has_one_zero(tmp_path, model_free):
    (tmp_path / "0.fits").write_text("not a scan")
    for name, line, shift in (("a", 6562.8, 0.02), ("b", 6562.8, 0.12), ("c", 8542.1, 0), ("d", 8542.1, -0.1)):
        write(tmp_path / f"{name}.fits", line, shift)
    report = sf.fit_files(tmp_path, tmp_path / "out", model_free=model_free)
    assert [path.name for path in report.failures] == ["0.fits"], report.failures
    results = [(sf.LineMeasures if model_free else sf.LineFit).read(path) for path in report.results.values()]
    maps = [result.core_velocity if model_free else result.velocity for result in results]
    np.testing.assert_allclose([smap.data.mean() for smap in maps], [0, 4.57, 0, -3.51], atol=0.1)
    assert {result.rest_wavelength_source for result in results} == {"run"}
    assert [smap.meta["velzfile"] for smap in maps] == ["a.fits", "a.fits", "c.fits", "c.fits"]
    write(tmp_path / "e.fits", 6562.8, 0.2)
    assert len(sf.fit_files(tmp_path, tmp_path / "out", model_free=model_free).kept) == 4


def test_command_fits_clouds_and_reversals_and_makes_pictures(tmp_path):
    cube, scan = sf.data.simulate_clouds(shape=(40, 40)).cube, tmp_path / "scan.fits"
    fits.writeto(scan, cube.data, cube.wcs.to_header())
    for verb in (["fit", "--model", "cloud"], ["fit", "--model", "reversal"], ["quicklook"]):
        assert main([*verb, str(scan), "-o", str(tmp_path), "--workers", "1"]) == 0
    expected = sf.fit_cloud(cube).optical_depth.data
    np.testing.assert_allclose(sf.CloudFit.read(tmp_path / "scan.cloud.fits").optical_depth.data, expected, rtol=1e-3)
    assert isinstance(sf.LineFit.read(tmp_path / "scan.lines.fits"), sf.ReversalFit)
    assert (tmp_path / "scan.quicklook.png").stat().st_size > 10_000
