import mmap

import astropy.units as u
import dask.array as da
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.modeling import models
from astropy.nddata import InverseVariance, StdDevUncertainty, UnknownUncertainty, VarianceUncertainty
from astropy.wcs import WCS
from gwcs import WCS as GeneralWCS
from gwcs import coordinate_frames as frames
from ndcube import NDCube
from sunpy.coordinates import Helioprojective

import sunkit_fibril as sf
from sunkit_fibril._utils.threads import limit_threads
from sunkit_fibril._world.cube import blocks as cube_storage
from sunkit_fibril._world.cube import spectra as cube_module
from sunkit_fibril._world.cube.spectra import unpack_cube

SCALE = 0.1 * u.arcsec / u.pix
WAVELENGTHS = np.linspace(6561.3, 6564.3, 17) * u.AA
EVERYTHING = slice(None)
AXES = {
    "x": ("HPLN-TAN", "arcsec", 0.5, -300.0),
    "y": ("HPLT-TAN", "arcsec", 0.4, 700.0),
    "w": ("WAVE", "nm", 0.01875, 656.13),
    "t": ("TIME", "s", 60.0, 0.0),
    "s": ("STOKES", "", 1.0, 1.0),
    "-": ("", "", 1.0, 0.0),
}


@pytest.fixture(scope="module")
def data():
    return sf.data.simulate_scan(shape=(24, 20)).cube.data


def wcs_for(order):
    """A WCS whose array axes are in ``order``, with the sky turned by 30 degrees."""
    wcs = WCS(naxis=len(order))
    fits_order = order[::-1]
    wcs.wcs.ctype, wcs.wcs.cunit, wcs.wcs.cdelt, wcs.wcs.crval = zip(*(AXES[name] for name in fits_order), strict=True)
    wcs.wcs.crpix, pc = np.ones(len(order)), np.eye(len(order))
    if "x" in order:
        sky = [fits_order.index(name) for name in "xy"]
        pc[np.ix_(sky, sky)] = [[np.sqrt(0.75), -0.5], [0.5, np.sqrt(0.75)]]
    wcs.wcs.pc, wcs.wcs.dateobs, wcs.wcs.mjdref = pc, "2020-01-01T00:00:00", (58849, 0)
    wcs.wcs.aux.hgln_obs, wcs.wcs.aux.hglt_obs, wcs.wcs.aux.dsun_obs = 30.0, 5.0, 1e11
    wcs.wcs.set()
    return wcs


def assert_same_sky(cube):
    spectra = unpack_cube(cube)
    rows, columns = np.indices(spectra.grid.shape)
    indices = [np.zeros_like(rows)] * 3
    indices[spectra.axes[1]], indices[spectra.axes[2]] = rows, columns
    expected = next(each for each in cube.wcs.array_index_to_world(*indices) if isinstance(each, SkyCoord))
    found = spectra.grid.pixel_to_world(columns, rows)
    np.testing.assert_allclose([found.Tx.arcsec, found.Ty.arcsec], [expected.Tx.arcsec, expected.Ty.arcsec], atol=1e-4)
    assert found.obstime == expected.obstime
    assert u.allclose(found.observer.radius, expected.observer.radius)


@pytest.mark.parametrize("order", ["wyx", "yxw", "xyw", "ywx"])
def test_any_axis_order(data, order):
    cube = NDCube(np.moveaxis(data, 0, order.index("w")), wcs_for(order))
    spectra = unpack_cube(cube)
    np.testing.assert_array_equal(spectra.read(EVERYTHING), data.reshape(17, -1))
    np.testing.assert_allclose(spectra.wavelengths, WAVELENGTHS.value, rtol=1e-12)
    assert_same_sky(cube)


def test_sliced_and_rebinned_cubes_keep_their_own_coordinates(data):
    cube = NDCube(data, wcs_for("wyx"))
    rebinned = cube[1:, 3:, 2:].rebin((2, 3, 2))
    for part in (cube[2:9, 5:, 7:19], cube[:, 4:5], rebinned, rebinned[:, 2:, 1:]):
        assert_same_sky(part)
    np.testing.assert_allclose(unpack_cube(rebinned).wavelengths, WAVELENGTHS.value[1:].reshape(8, 2).mean(axis=1))


def test_gwcs(data):
    sky = Helioprojective(obstime="2022-06-03", observer="earth")
    linear = [
        models.Linear1D(step * unit / u.pix, start * unit)
        for step, start, unit in ((0.1, 200, u.arcsec), (0.2, -80, u.arcsec))
    ]
    table = models.Tabular1D(np.arange(17) * u.pix, WAVELENGTHS.to(u.nm), bounds_error=False)
    names = ("custom:pos.helioprojective.lon", "custom:pos.helioprojective.lat")
    celestial = frames.CelestialFrame((0, 1), sky, (u.arcsec, u.arcsec), axis_physical_types=names)
    pixels = frames.CoordinateFrame(3, ("PIXEL",) * 3, (0, 1, 2), unit=(u.pix,) * 3)
    world = frames.CompositeFrame([celestial, frames.SpectralFrame((2,), unit=(u.nm,))])
    cube = NDCube(data, GeneralWCS(linear[0] & linear[1] & table, pixels, world))
    assert_same_sky(cube[:, 3:, 4:])
    np.testing.assert_allclose(unpack_cube(cube).wavelengths, WAVELENGTHS.value)


@pytest.mark.parametrize("order", ["-yx", "yx-"])
def test_wavelengths_in_extra_coords(data, order):
    axis = order.index("-")
    cube = NDCube(np.moveaxis(data, 0, axis), wcs_for(order))
    with pytest.raises(ValueError, match=r"make_cube.*wavelengths="):
        unpack_cube(cube)
    cube.extra_coords.add("row", 1, np.arange(cube.data.shape[1]) * u.s)
    cube.extra_coords.add("wavelength", axis, WAVELENGTHS.to(u.nm))
    spectra = unpack_cube(cube[2:, 2:, 2:])
    np.testing.assert_allclose(spectra.wavelengths, WAVELENGTHS.value[2:])
    np.testing.assert_array_equal(spectra.read(EVERYTHING), data[2:, 2:, 2:].reshape(15, -1))


def test_time_and_stokes_axes(data):
    series = NDCube(np.broadcast_to(data[None, :, None], (3, 17, 4, 24, 20)), wcs_for("twsyx"))
    with pytest.raises(ValueError, match=r"time along axis 0, Stokes along axis 2.*cube\[0, :, 0\]"):
        unpack_cube(series)
    for scan in (series[2, :, 0], series[2:, :, :1]):
        spectra = unpack_cube(scan)
        assert spectra.grid.cards["DATE-OBS"] == "2020-01-01T00:02:00.000"
        np.testing.assert_array_equal(spectra.read(EVERYTHING), data.reshape(17, -1))
    assert sf.fit_line(scan).model.data.shape == scan.data.shape


def test_wavelengths_that_change_across_the_field_do_not_become_velocities():
    wcs = wcs_for("wyx")
    wcs.wcs.pc[2, 0] = 0.05
    wcs.wcs.set()
    wavelengths = wcs.array_index_to_world_values(*np.indices((17, 4, 20)))[2] * 1e10
    cube = NDCube(2 - np.exp(-(((wavelengths - 6562.8) / 0.5) ** 2)), wcs)
    np.testing.assert_allclose(sf.fit_line(cube, rest_wavelength=6562.8 * u.AA).velocity.data, 0, atol=1e-3)


def test_what_is_not_a_scan(data):
    with pytest.raises(TypeError, match="make_cube"):
        unpack_cube(data)
    with pytest.raises(ValueError, match="Stokes along axis 1"):
        unpack_cube(NDCube(data[:, :4, None], wcs_for("wsyx"))[:, :, 0])
    with pytest.raises(ValueError, match="no helioprojective axes"):
        unpack_cube(NDCube(data, wcs_for("w--")))
    with pytest.raises(TypeError, match="StdDevUncertainty"):
        unpack_cube(NDCube(data, wcs_for("wyx"), uncertainty=UnknownUncertainty(data)))


@pytest.mark.parametrize(
    ("kind", "value"), [(StdDevUncertainty, 4), (VarianceUncertainty, 16), (InverseVariance, 1 / 16)]
)
def test_kinds_of_uncertainty(data, kind, value):
    cube = NDCube(data, wcs_for("wyx"), uncertainty=kind(np.full(data.shape, value)), unit="ct")
    np.testing.assert_allclose(unpack_cube(cube).read_uncertainty(slice(0, 2)), 4)


@pytest.mark.parametrize("dtype", [">f4", "f8", ">i2", "u2"])
def test_any_type_and_order_of_wavelengths(data, dtype):
    order = np.random.default_rng(0).permutation(17)
    spectra = unpack_cube(sf.make_cube(data.round().astype(dtype)[order], WAVELENGTHS[order], scale=SCALE))
    np.testing.assert_array_equal(spectra.read(EVERYTHING), data.round().reshape(17, -1))


@pytest.mark.parametrize("fill", ["nan", "inf", "mask", "zero", "-200", "median", "one median"])
def test_fill_is_flagged_and_takes_no_part(data, fill):
    border = np.ones((24, 20), bool)
    border[3:-2, 4:] = False
    inner = data[:, 3:-2, 4:]
    medians = {"median": np.median(inner, axis=(1, 2))[:, None, None], "one median": np.median(inner)}
    value = ({"mask": data, "zero": 0} | medians).get(fill, fill)
    filled = np.where(border, np.float32(value), data)
    fit = sf.fit_line(sf.make_cube(filled, WAVELENGTHS, scale=SCALE, mask=border if fill == "mask" else None))
    expected = sf.fit_line(sf.make_cube(inner, WAVELENGTHS, scale=SCALE))
    np.testing.assert_array_equal(fit.status.data, border * sf.FitStatus.MASKED)
    np.testing.assert_allclose(fit.depth.data[3:-2, 4:], expected.depth.data, rtol=1e-5)
    np.testing.assert_allclose(fit.velocity.data[3:-2, 4:], expected.velocity.data, atol=1e-3)


@pytest.mark.parametrize("value", [0, -200, -32768, 65535, 1e30, np.inf])
def test_fill_at_some_wavelengths_only(data, value):
    filled = data.copy()
    filled[:2, :, :3] = value
    block = unpack_cube(sf.make_cube(filled, WAVELENGTHS, scale=SCALE)).read(EVERYTHING)
    np.testing.assert_array_equal(np.isnan(block), (filled == value).reshape(17, -1))


def test_median_fill_inside_the_field(data):
    patch = np.zeros((24, 20), bool)
    patch[8:12, 5:9] = True
    filled = np.where(patch, np.median(data, axis=(1, 2), keepdims=True), data)
    block = unpack_cube(sf.make_cube(filled, WAVELENGTHS, scale=SCALE)).read(EVERYTHING)
    np.testing.assert_array_equal(np.isnan(block).any(axis=0), patch.ravel())


def test_real_values_are_not_taken_for_fill():
    rng, (y, x) = np.random.default_rng(0), np.indices((24, 20))
    shifts = (0 * x, np.sin(x / 3), x > 9, np.exp(-((x - 10) ** 2 + (y - 12) ** 2) / 6))
    ramp, patch = (x - 9.5) / 10 + (y - 11.5) / 200, (np.abs(x - 9.5) < 6) & (np.abs(y - 11.5) < 7)
    shifts += tuple(ramp * part + rng.normal(0, 1e-3, x.shape) for part in (patch, ~patch))
    line = [np.exp(-(((WAVELENGTHS.value[:, None, None] - 6562.8 - 0.1 * shift) / 0.5) ** 2)) for shift in shifts]
    photons, noisy = rng.poisson(1 + 30 * line[0]), 500 * line[0] + rng.normal(0, 60, line[0].shape)
    narrow = np.broadcast_to(np.exp(-((np.arange(17) - 8.3) ** 2) / np.r_[[1.5] * 8, [9] * 9]), (20, 24, 17)).T
    for values in (narrow, photons, 2.5 * photons, noisy, -line[0], *(2 - each for each in line)):
        assert np.isfinite(unpack_cube(sf.make_cube(values, WAVELENGTHS, scale=SCALE)).read(EVERYTHING)).all()


@pytest.mark.parametrize("storage", ["one thread", "memmap", "dask rows", "dask planes"])
def test_storage_does_not_change_results(data, tmp_path, monkeypatch, storage):
    monkeypatch.setattr(cube_module, "_BLOCK_VALUES", 17 * 20 * 3)
    mask, deviations = data > 1080, np.sqrt(data)
    cube = sf.make_cube(data, WAVELENGTHS, scale=SCALE, mask=mask, uncertainty=deviations)
    expected_fit, expected_measures = sf.fit_line(cube), sf.measure_line(cube)
    monkeypatch.setattr(cube_module, "_SLAB_VALUES", 17 * 20 * 9)
    arrays = [data, mask, deviations]
    if storage == "memmap":
        np.save(tmp_path / "cube.npy", data)
        arrays[0] = np.load(tmp_path / "cube.npy", mmap_mode="r")
    elif storage.startswith("dask"):
        arrays = [da.from_array(each, (17, 7, 20) if storage == "dask rows" else (6, 24, 20)) for each in arrays]
    cube = sf.make_cube(arrays[0], WAVELENGTHS, scale=SCALE, mask=arrays[1], uncertainty=arrays[2])
    with limit_threads(1 if storage == "one thread" else 3):
        fit, measures = sf.fit_line(cube), sf.measure_line(cube)
    for name in ("depth", "velocity", "width_error", "status"):
        np.testing.assert_array_equal(getattr(fit, name).data, getattr(expected_fit, name).data)
    np.testing.assert_array_equal(measures.cog_velocity.data, expected_measures.cog_velocity.data)
    assert isinstance(fit.residuals.data, da.Array) == storage.startswith("dask")
    np.testing.assert_array_equal(np.asarray(fit.residuals.data), expected_fit.residuals.data)


@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="pages cannot be released here")
def test_releasing_pages_keeps_changes_to_a_copy_on_write_map(data, tmp_path, monkeypatch):
    monkeypatch.setattr(cube_storage, "_LARGE_MAP_BYTES", 0)
    fits.writeto(tmp_path / "cube.fits", data)
    with fits.open(tmp_path / "cube.fits", memmap=True) as hdus:
        hdus[0].data *= 2
        cube_storage.release_pages(hdus[0].data[:, 3:])
        np.testing.assert_array_equal(hdus[0].data, 2 * data)


def test_inferred_fill_is_counted_and_can_be_switched_off(tmp_path):
    scan = sf.data.simulate_scan(shape=(24, 24)).cube
    data, (wavelengths,) = scan.data.copy(), scan.axis_world_coords(0)
    data[:, :2], data[3, 10, 10], data[:, 20, 20] = 0, 0, np.nan
    cube, plain = (sf.make_cube(data, wavelengths, scale=0.1 * u.arcsec, infer_fill=on) for on in (True, False))
    sf.segment_spectra(cube, shape=(2, 2)).write(tmp_path / "classes.fits")
    assert sf.SpectralSegmentation.read(tmp_path / "classes.fits").labels.meta["FILLPIX"] == 49
    assert sf.fit_line(cube).velocity.meta["FILLPIX"] == sf.measure_line(cube).status.meta["FILLPIX"] == 49
    np.testing.assert_array_equal(unpack_cube(plain[:, 1:]).read(slice(None)), data[:, 1:].reshape(len(data), -1))
    for result in (sf.fit_line(plain), sf.measure_line(plain)):
        assert "FILLPIX" not in result.status.meta
        assert result.status.data[:2].all()


@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, da.from_array, lambda x: np.ma.masked_less(x, 300)])
@pytest.mark.parametrize("step", [1, -1])
def test_single_pixels_read_as_in_their_rows(data, store, step, monkeypatch):
    monkeypatch.setattr(cube_module, "_BLOCK_VALUES", 17 * 20 * 2)
    monkeypatch.setattr(cube_module, "_SLAB_VALUES", 17 * 20 * 4)
    values, mask = data.copy(), np.zeros(data.shape, bool)
    values[:, 1, 1], values[3, 0, 3], values[5, 0, 6], mask[2, 22] = 700, np.inf, -200, True
    wcs = sf.make_cube(data, WAVELENGTHS[::step], scale=SCALE).wcs
    spectra = unpack_cube(NDCube(store(values), wcs, mask=mask))
    pixels = np.r_[0:70:3, 250:480:7]
    expected = spectra.read(EVERYTHING)[:, pixels]
    assert np.isnan(expected[:, [1, 2, 7]]).any(axis=0).all()
    np.testing.assert_array_equal(spectra.read_pixels(pixels, "Reading"), expected)
