import pickle
import re
from unittest import mock

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from ndcube import NDCube

import sunkit_fibril as sf
from sunkit_fibril._world.cube.spectra import unpack_cube
from sunkit_fibril.io.cubes import arrays
from sunkit_fibril.io.cubes.read import is_companion

SCALE = 0.1 * u.arcsec / u.pix
WAVELENGTHS = np.linspace(6561.3, 6564.3, 17)
TUNINGS = 6563 + np.array([-1.5, -1, -0.8, -0.6, -0.3, -0.15, 0, 0.15, 0.3, 0.6, 0.8, 1, 1.5])


def dip(wavelengths, centre, shape=(6, 8)):
    """A line whose depth differs from pixel to pixel."""
    depth = np.linspace(500, 700, np.prod(shape)).reshape(shape)
    return 1000 - depth * np.exp(-0.5 * ((wavelengths[:, None, None] - centre) / 0.4) ** 2)


def standard_header(**changes):
    cards = {"DATE-OBS": "2020-01-01T12:00:00", "BUNIT": "DN"}
    for axis, values in enumerate(
        [("HPLN-TAN", "arcsec", 0.2, 100.0), ("HPLT-TAN", "arcsec", 0.3, -50.0), ("AWAV", "Angstrom", 0.1875, 6561.3)],
        1,
    ):
        cards |= {
            f"{key}{axis}": value for key, value in zip(("CTYPE", "CUNIT", "CDELT", "CRVAL"), values, strict=True)
        }
        cards[f"CRPIX{axis}"] = 1.0
    return fits.Header({key: value for key, value in (cards | changes).items() if value is not None})


def real_header(real_data, name):
    """A real header without the cards that tell the size of its missing data."""
    lines = (real_data / "headers" / name).read_text().splitlines()
    structure = ("SIMPLE", "XTENSION", "BITPIX", "NAXIS", "PCOUNT", "GCOUNT", "EXTEND", "DW3 ", "CHECKSUM", "DATASUM")
    return fits.Header.fromstring(
        "\n".join(line for line in lines if not line.startswith(structure) or line.startswith("DW3  ")), sep="\n"
    )


def write_sst(path, header=None, scans=2, stokes=4, cavity=None):
    """Each scan is 30 s later than the last, 1 arcsec further west, and tuned 0.05 Angstrom further to the red."""
    table, data = np.zeros((scans, len(TUNINGS), 2, 2, 4)), np.zeros((scans, stokes, len(TUNINGS), 6, 8), np.float32)
    for scan in range(scans):
        table[scan, ..., 0] = 400 + scan + np.array([0, 7 * 0.06])
        table[scan, ..., 1] = -170 + np.array([[0], [5 * 0.06]])
        table[scan, ..., 2] = (TUNINGS[:, None, None] + 0.05 * scan) / 10
        table[scan, ..., 3] = 36000 + 30 * scan + np.arange(len(TUNINGS))[:, None, None]
        data[scan, 0] = 1e-11 * dip(TUNINGS + 0.05 * scan, 6563.1 - (0 if cavity is None else cavity))
    name = "HPLN+HPLT+WAVE+TIME"
    if header is None:
        header = fits.Header({"DATEREF": "2019-04-18T00:00:00", "DATE-OBS": "2019-04-18T09:59:00", "CTYPE4": "STOKES"})
        header.update(CRPIX4=1, CRVAL4=1, CDELT4=1, PS1_2="HPLN-INDEX", PS2_2="HPLT-INDEX", BUNIT="W m^-2 Hz^-1 sr^-1")
        kinds = [(1, "HPLN", "arcsec"), (2, "HPLT", "arcsec"), (3, "WAVE", "nm"), (5, "UTC-", "s")]
        for place, (axis, kind, unit) in enumerate(kinds, 1):
            header.update({f"CTYPE{axis}": f"{kind}-TAB", f"CUNIT{axis}": unit, f"PV{axis}_3": place})
            header.update({f"PS{axis}_0": "WCS-TAB", f"PS{axis}_1": name})
            header.update({f"CRPIX{axis}": 0, f"CRVAL{axis}": 0, f"CDELT{axis}": 1})
    columns = [
        fits.Column(name, f"{table.size}D", dim=str(table.shape[::-1]), array=table[None]),
        fits.Column("HPLN-INDEX", "2E", array=[[1, 8]]),
        fits.Column("HPLT-INDEX", "2E", array=[[1, 6]]),
    ]
    hdus = fits.HDUList([fits.PrimaryHDU(data, header), fits.BinTableHDU.from_columns(columns, name="WCS-TAB")])
    if cavity is not None:
        hdus[0].header["CWDIS3"] = "Lookup"
        hdus.append(fits.ImageHDU(np.tile(cavity / 10, (scans, 1, 1, 1, 1)), name="WCSDVARR"))
    hdus.writeto(path, output_verify="ignore")
    return path


def velocity(cube, rest):
    return sf.fit_line(cube, rest_wavelength=rest * u.AA).velocity


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"CUNIT3": "nm", "CRVAL3": 656.13, "CDELT3": 0.01875},
        {"CUNIT3": "angstroms", "CTYPE3": "Wavelength", "CTYPE1": "SOLAR_X", "CTYPE2": "SOLAR_Y"},
        {"CDELT1": None, "CDELT2": None, "CD1_1": 0.2, "CD2_2": 0.3},
        {"CDELT3": None, "CD3_3": 0.1875},
        {"CUNIT3": "nanometer", "CRVAL3": 656.13, "CDELT3": 0.01875},
        {"CUNIT3": "micron", "CRVAL3": 0.65613, "CDELT3": 0.00001875},
        {"CUNIT3": "Angstroem"},
        {"CTYPE4": "STOKES", "CRVAL4": 1},
        {"CUNIT3": "mAngstrom", "CRVAL3": 6561300, "CDELT3": 187.5},
    ],
)
def test_standard_headers(tmp_path, changes):
    fits.writeto(tmp_path / "c.fits", dip(WAVELENGTHS, 6562.8), standard_header(**changes))
    spectra = unpack_cube(sf.read_cube(tmp_path / "c.fits"))
    np.testing.assert_allclose(spectra.wavelengths, WAVELENGTHS, rtol=1e-12)
    np.testing.assert_allclose(spectra.grid.pixel_matrix, [[0.2, 0], [0, 0.3]], atol=1e-8)
    assert spectra.grid.pixel_to_world(0, 0).Tx.value == pytest.approx(100)
    assert spectra.in_air == ("CTYPE3" not in changes)
    assert spectra.unit == u.DN


def test_file_without_wcs_asks_for_what_it_lacks(tmp_path):
    path = tmp_path / "c.fits"
    fits.writeto(path, np.moveaxis(dip(TUNINGS, 6563), 0, -1).astype(">f4"))
    with pytest.raises(ValueError, match=r"wavelengths=.*make_cube"):
        sf.read_cube(path)
    with pytest.raises(ValueError, match="scale="):
        sf.read_cube(path, wavelengths=TUNINGS * u.AA)
    with pytest.raises(ValueError, match="spectral_axis"):
        sf.read_cube(path, wavelengths=WAVELENGTHS * u.AA, scale=SCALE)
    result = velocity(sf.read_cube(path, wavelengths=TUNINGS * u.AA, scale=SCALE), 6563)
    assert result.data.shape == (6, 8)
    np.testing.assert_allclose(result.data, 0, atol=1e-3)


def test_wavelengths_without_a_unit_are_not_taken_for_metres(tmp_path):
    fits.writeto(tmp_path / "c.fits", dip(WAVELENGTHS, 6562.8), standard_header(CUNIT3=None))
    with pytest.raises(ValueError, match="CUNIT"):
        sf.fit_line(sf.read_cube(tmp_path / "c.fits"))


# The real header names a table of cavity errors, which is not at hand.
@pytest.mark.filterwarnings("ignore:The cavity errors of")
@pytest.mark.parametrize("real", [False, True])
def test_sst_series(tmp_path, request, real):
    header = real_header(request.getfixturevalue("real_data"), "sst_crisp.header") if real else None
    path = write_sst(tmp_path / "sst.fits", header)
    series = pickle.loads(pickle.dumps(sf.read_cube(path)))
    with pytest.raises(ValueError, match=r"time.*Stokes.*cube\[0, 0\]"):
        sf.fit_line(series)
    for cube in (series[1, 0], sf.read_cube(path, scan=-1, stokes=0)):
        assert u.allclose(cube.axis_world_coords_values("em.wl")[0], (TUNINGS + 0.05) * u.AA, rtol=1e-12)
        result = velocity(cube, 6563.1)
        np.testing.assert_allclose(result.data, 0, atol=1e-3)
        corner = result.pixel_to_world(7 * u.pix, 5 * u.pix)
        assert (corner.Tx.arcsec, corner.Ty.arcsec) == pytest.approx((401.42, -169.7), abs=1e-4)
        assert result.date.isot == "2019-04-18T10:00:36.000"
    wcs = series.wcs.low_level_wcs
    pixel = (1, 2, 3, 0, 1)
    np.testing.assert_allclose(wcs.world_to_pixel_values(*wcs.pixel_to_world_values(*pixel)), pixel, atol=1e-5)


def test_sst_single_scan_with_cavity_errors(tmp_path):
    cavity = np.linspace(-0.05, 0.07, 48).reshape(6, 8)
    cube = sf.read_cube(write_sst(tmp_path / "sst.fits", scans=1, stokes=1, cavity=cavity))
    assert cube.data.shape == (13, 6, 8)
    np.testing.assert_allclose(velocity(cube[:, 1:, 2:], 6563.1).data, 0, atol=1e-3)
    np.testing.assert_allclose(sf.fit_line(cube).velocity.data, 0, atol=0.2)
    measures = sf.measure_line(cube, rest_wavelength=6563.1 * u.AA)
    np.testing.assert_allclose(measures.dopplergram.data, 0, atol=0.02)
    with pytest.warns(sf.SunkitFibrilWarning, match="cavity errors"):
        sf.fit_line(cube.rebin((1, 2, 2)))


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_users_own_cube_on_a_lookup_table(tmp_path):
    with fits.open(write_sst(tmp_path / "sst.fits"), memmap=False) as hdus:
        series = NDCube(hdus[0].data, WCS(hdus[0].header, hdus))
    with pytest.raises(ValueError, match=r"cube\[0, 0\]"):
        sf.fit_line(series)
    result = velocity(series[1, 0], 6563.1)
    np.testing.assert_allclose(result.data, 0, atol=1e-3)
    assert result.pixel_to_world(0 * u.pix, 0 * u.pix).Tx.arcsec == pytest.approx(401, abs=1e-4)
    assert result.date.isot == "2019-04-18T10:00:36.000"


@pytest.mark.parametrize("card", [("PV3_3", 1), ("PV5_3", 7), ("PS3_1", "HPLN-INDEX"), ("PS3_2", "HPLN-INDEX")])
def test_a_table_that_would_crash_wcslib_is_refused(tmp_path, card):
    fits.setval(path := write_sst(tmp_path / "sst.fits"), card[0], value=card[1])
    with pytest.raises(ValueError, match="does not fit"):
        sf.read_cube(path)


def test_sst_without_its_table(tmp_path):
    data, header = fits.getdata(write_sst(tmp_path / "sst.fits"), header=True, memmap=False)
    fits.writeto(tmp_path / "bare.fits", data, header)
    with pytest.raises(ValueError, match="lookup table"):
        sf.read_cube(tmp_path / "bare.fits")
    cube = sf.read_cube(tmp_path / "bare.fits", wavelengths=TUNINGS * u.AA, scale=SCALE, scan=0, stokes=0)
    np.testing.assert_allclose(velocity(cube, 6563.1).data, 0, atol=1e-3)


@pytest.mark.parametrize("real", [False, True])
def test_chase(tmp_path, request, real):
    if real:
        header = real_header(request.getfixturevalue("real_data"), "chase.header")
    else:
        header = standard_header(CTYPE1=None, CTYPE2=None, CTYPE3=None, CRVAL3=6559.4, CDELT3=0.05, CUNIT3="angstrom")
        header.rename_keyword("DATE-OBS", "DATE_OBS")
        header.update(TELESCOP="CHASE-HIS", CRPIX3=0.0, RSUN_REF=925.0, WAVE_LEN=6562.82)
    header.update(CRPIX1=3.0, CRPIX2=3.0)
    data = dip(header["CRVAL3"] + np.arange(118) * header["CDELT3"], 6562.82).astype(np.int16)
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(data, header)]).writeto(tmp_path / "chase.fits")
    fit = sf.fit_line(sf.read_cube(tmp_path / "chase.fits"))
    assert fit.rest_wavelength_source == "cube"
    np.testing.assert_allclose(fit.velocity.data, 0, atol=0.03)
    assert fit.velocity.date.isot.startswith(header["DATE_OBS"])
    assert np.isfinite(fit.velocity.center.heliographic_stonyhurst.lat)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("storage", ["scaled", "unsigned", "gzip", "rows", "planes"])
def test_stored_forms(tmp_path, monkeypatch, storage, lazy):
    counts = dip(WAVELENGTHS, 6562.8).round()
    header, path = standard_header(), tmp_path / ("c.fits.gz" if storage == "gzip" else "c.fits")
    if storage == "unsigned":
        counts += 40_000
        hdu = fits.ImageHDU(counts.astype(np.uint16), header)
    else:
        raw = (2 * (counts - 500)).astype(np.int16)
        raw[3, 2, 1], counts[3, 2, 1] = -32768, np.nan
        tile = {"rows": (1, 1, 8), "planes": (1, 6, 8)}.get(storage)
        hdu = fits.CompImageHDU(raw, header, tile_shape=tile) if tile else fits.ImageHDU(raw, header)
        hdu.header.update(BSCALE=0.5, BZERO=500, BLANK=-32768)
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(path)
    if lazy:
        monkeypatch.setattr(arrays, "EAGER_VALUES", 0)
        monkeypatch.setattr(arrays, "CHUNK_VALUES", 17 * 8)
    cube = pickle.loads(pickle.dumps(sf.read_cube(path)))
    assert isinstance(cube.data, np.ndarray) != lazy
    np.testing.assert_array_equal(np.asarray(cube.data), counts)


def test_bad_files(tmp_path):
    path = tmp_path / "c.fits"
    fits.writeto(path, np.ones((6, 8)))
    with pytest.raises(ValueError, match="read_map"):
        sf.read_cube(path)
    fits.writeto(path, dip(WAVELENGTHS, 6562.8), standard_header(), overwrite=True)
    with pytest.raises(ValueError, match="scan is 2"):
        sf.read_cube(path, scan=2)
    whole = path.read_bytes()
    path.write_bytes(whole[:5000])
    with pytest.raises(OSError, match="truncated"):
        sf.read_cube(path)
    path.write_bytes(whole.replace(b"NAXIS1  =                    8", b"NAXIS1  =           8000000000"))
    with pytest.raises(ValueError, match="too large"):
        sf.read_cube(path)


def test_several_windows_need_a_choice(tmp_path):
    data = dip(WAVELENGTHS, 6562.8)
    windows = [fits.ImageHDU(data, standard_header(CRVAL3=start), name=f"w{start}") for start in (6561, 8541)]
    fits.HDUList([fits.PrimaryHDU(), *windows]).writeto(tmp_path / "c.fits")
    with pytest.raises(ValueError, match=r"hdu=2.*8541"):
        sf.read_cube(tmp_path / "c.fits")
    assert unpack_cube(sf.read_cube(tmp_path / "c.fits", hdu="w8541")).wavelengths[0] == pytest.approx(8541)


def test_real_iris_raster(real_data):
    cube = sf.read_cube(real_data / "iris" / "mg_ii_raster.fits", hdu=9)
    fit = sf.fit_line(cube)
    good = fit.status.data == 0
    assert good.mean() > 0.6
    assert (fit.status.data[(cube.data < -100).all(axis=-1)] == sf.FitStatus.MASKED).all()
    assert (fit.depth.data[good] < 0).all()
    assert fit.rest_wavelength.value == pytest.approx(2796.3, abs=0.15)
    assert fit.velocity.date.isot.startswith("2014-03-29T14:09")
    header = fits.getheader(real_data / "iris" / "mg_ii_raster.fits", 9)
    _, north, west = WCS(header).pixel_to_world_values(0, 100, 2)
    corner = fit.velocity.pixel_to_world(100 * u.pix, 2 * u.pix)
    assert (corner.Tx.deg, corner.Ty.deg) == pytest.approx((float(west), float(north)), abs=1e-9)


def test_real_fiss_file_is_the_sample(real_data):
    from_file, sample = (
        sf.fit_line(sf.read_cube(real_data / "fiss" / "halpha_cube.fits")),
        sf.fit_line(sf.data.fiss_scan()),
    )
    assert (sample.status.data == 0).all()
    assert sample.window[1] < 6564.15 * u.AA
    np.testing.assert_allclose(from_file.velocity.data, sample.velocity.data, atol=0.01)
    # The header of the file does not hold the mirror.
    np.testing.assert_allclose(sample.grid.pixel_matrix, [[-0.16, 0], [0, 0.16]], atol=1e-9)
    assert sample.grid.to_sky(0, 7) == pytest.approx(from_file.grid.to_sky(129, 7))


def test_any_standard_spelling_gives_one_geometry(tmp_path):
    @given(
        order=st.permutations(range(3)),
        angle=st.sampled_from(["arcsec", "deg", "arcmin"]),
        length=st.sampled_from(["Angstrom", "nm", "m", "um"]),
        form=st.sampled_from(["PC{}_{}", "CD{}_{}", "PC00{}00{}"]),
        roll=st.integers(-180, 180),
        reference=st.integers(-5, 20),
    )
    def check(order, angle, length, form, roll, reference):
        cos, sin = np.cos(np.radians(roll)), np.sin(np.radians(roll))
        matrix = np.array([[0.2 * cos, -0.2 * sin, 0], [0.2 * sin, 0.2 * cos, 0], [0, 0, 0.1875]])
        factors = [u.arcsec.to(angle), u.arcsec.to(angle), u.AA.to(length)]
        header = fits.Header({"DATE-OBS": "2020-01-01T12:00:00"})
        for axis, own in enumerate(order, 1):
            header[f"CTYPE{axis}"] = ["HPLN-TAN", "HPLT-TAN", "WAVE"][own]
            header[f"CUNIT{axis}"] = [angle, angle, length][own]
            header[f"CRPIX{axis}"] = [1, 1, 1 + reference][own]
            header[f"CRVAL{axis}"] = [100, -50, 6561.3 + 0.1875 * reference][own] * factors[own]
            step = 1 if form.startswith("CD") else [0.2, 0.2, 0.1875][own] * factors[own]
            if form.startswith("PC"):
                header[f"CDELT{axis}"] = step
            for column, other in enumerate(order, 1):
                header[form.format(axis, column)] = matrix[own, other] * factors[own] / step
        data = dip(WAVELENGTHS, 6562.8).T.transpose(order).T
        fits.writeto(tmp_path / "c.fits", data, header, overwrite=True)
        spectra = unpack_cube(sf.read_cube(tmp_path / "c.fits"))
        np.testing.assert_allclose(spectra.wavelengths, WAVELENGTHS, rtol=1e-10)
        pixel = (7, 5) if order.index(0) < order.index(1) else (5, 7)
        assert spectra.grid.to_sky(*pixel) == pytest.approx(100 - 50j + (1.4 + 1j) * (cos + 1j * sin), abs=1e-4)

    check()


def test_an_unknown_unit_of_wavelength_is_named(tmp_path):
    fits.writeto(tmp_path / "c.fits", dip(WAVELENGTHS, 6562.8), standard_header(CUNIT3="pixel"))
    with pytest.raises(ValueError, match=r"CUNIT3 = 'pixel'.*wavelengths="):
        sf.read_cube(tmp_path / "c.fits")
    cube = sf.read_cube(tmp_path / "c.fits", wavelengths=WAVELENGTHS * u.AA)
    np.testing.assert_allclose(unpack_cube(cube).wavelengths, WAVELENGTHS)


@pytest.mark.parametrize("dimensions", [3, 5])
def test_sst_single_scan_whose_last_axes_idl_has_dropped(tmp_path, dimensions):
    cavity = np.linspace(-0.05, 0.07, 48).reshape(6, 8)
    with fits.open(write_sst(tmp_path / "sst.fits", scans=1, stokes=1, cavity=cavity), memmap=False) as hdus:
        hdus[0].data, hdus[2].data = hdus[0].data[(0,) * (5 - dimensions)], hdus[2].data.squeeze()
        hdus.writeto(tmp_path / "one.fits")
    content = (tmp_path / "one.fits").read_bytes()
    assert b"(4, 2, 2, 13, 1)" in content
    (tmp_path / "one.fits").write_bytes(content.replace(b"(4, 2, 2, 13, 1)", b"(4,2,2,13)      "))
    result = velocity(sf.read_cube(tmp_path / "one.fits"), 6563.1)
    np.testing.assert_allclose(result.data, 0, atol=1e-3)
    assert result.pixel_to_world(0 * u.pix, 0 * u.pix).Tx.arcsec == pytest.approx(400, abs=1e-4)
    assert result.date.isot == "2019-04-18T10:00:06.000"


@pytest.mark.parametrize("hierarch", [False, True])
def test_chromis_has_a_cavity_map_for_each_prefilter(tmp_path, hierarch):
    """Two lines, the redder one first, and a continuum point without a map."""
    offsets, centres = TUNINGS - 6563, {1: 3968.5, 2: 3933.7}
    cavities = {1: np.linspace(-0.05, 0.07, 48).reshape(6, 8), 2: np.linspace(0.04, -0.03, 48).reshape(6, 8)}
    data = np.concatenate([dip(offsets, -cavities[1]), dip(offsets, -cavities[2]), np.full((1, 6, 8), 1000)])
    wavelengths = np.concatenate([centres[1] + offsets, centres[2] + offsets, [4000]])
    with mock.patch.dict(globals(), TUNINGS=wavelengths), fits.open(write_sst(tmp_path / "a", None, 1, 1)) as hdus:
        hdus[0].data[0, 0], hdus[0].header["CWDIS3"] = data, "Lookup"
        for version, first in ((1, 0), (2, 13)):
            fields = {"EXTVER": version, "OFFSET.3": 13 * 0.501 / 0.998 + 0.5 - first, "SCALE.3": 0.998 / 13}
            for name, value in fields.items():
                card = (f"HIERARCH DW3 {name.replace('.', '')}", value) if hierarch else ("DW3", f"{name}: {value}")
                hdus[0].header.append(card, end=True)
            hdus.append(fits.ImageHDU(cavities[version] / 10, name="WCSDVARR", ver=version))
        hdus.writeto(tmp_path / "chromis.fits")
    cube = sf.read_cube(tmp_path / "chromis.fits")
    for centre in centres.values():
        fit = sf.fit_line(cube[:, 1:], rest_wavelength=centre * u.AA, window=1.6 * u.AA)
        np.testing.assert_allclose(fit.velocity.data, 0, atol=0.01)
    np.testing.assert_allclose(velocity(cube[13:26], centres[2]).data, 0, atol=0.01)
    spectra = unpack_cube(cube)
    assert spectra.shift_bands() == [slice(0, 13), slice(13, 26), slice(26, 27)]
    assert spectra.wavelength_shifts(slice(26, 27)) is None


def test_sst_with_an_unknown_orientation_claims_no_north(tmp_path):
    path = write_sst(tmp_path / "sst.fits", scans=1, stokes=1)
    fits.setval(path, "CSYER1", value=60.0, comment="[arcsec] Orientation known")
    assert sf.fit_line(sf.read_cube(path)).grid.has_north
    fits.setval(path, "CSYER1", value=120.0, comment="[arcsec] Orientation unknown")
    with pytest.warns(sf.SunkitFibrilWarning, match="orientation"):
        fit = sf.fit_line(sf.read_cube(path))
    fit.write(tmp_path / "fit.fits")
    grid = sf.LineFit.read(tmp_path / "fit.fits").grid
    assert (grid.has_north, grid.has_pointing, grid.has_date) == (False, False, True)
    assert "west" not in grid.zero_angle


def test_small_steps_on_a_large_offset_keep_their_precision(tmp_path):
    stored = dip(WAVELENGTHS, 6562.8).astype(np.int16)
    hdu = fits.PrimaryHDU(stored, standard_header())
    hdu.header.update(BSCALE=1e-6, BZERO=1000)
    hdu.writeto(tmp_path / "c.fits")
    np.testing.assert_allclose(sf.read_cube(tmp_path / "c.fits").data - 1000, stored * 1e-6, rtol=1e-6)


@pytest.mark.parametrize(("kind", "unit", "factor"), [("VOPT", "km/s", 1), ("VRAD", "m s-1", 1e3), ("VELO", "KM/S", 1)])
def test_an_axis_of_velocities_is_converted(tmp_path, kind, unit, factor):
    ratio = np.linspace(-80, 80, 17) / 299792.458
    expected = 6562.8 * {"VOPT": 1 + ratio, "VRAD": 1 / (1 - ratio), "VELO": np.sqrt((1 + ratio) / (1 - ratio))}[kind]
    header = standard_header(CTYPE3=kind, CUNIT3=unit, CRVAL3=-80 * factor, CDELT3=10 * factor, RESTWAV=6562.8e-10)
    fits.writeto(path := tmp_path / "c.fits", dip(expected, 6562.8), header)
    spectra = unpack_cube(sf.read_cube(path))
    np.testing.assert_allclose(spectra.wavelengths, expected, rtol=1e-11)
    assert spectra.rest_wavelength == pytest.approx(6562.8)
    for rest in (6562.8, 0):
        fits.setval(path, "RESTWAV", value=rest)
        with pytest.raises(ValueError, match="RESTWAV in metres"):
            sf.read_cube(path)


def transpose_as_sstred(path):
    """It renames the cards of each axis without removing the old ones, and copies the extensions as they are."""
    with fits.open(path, memmap=False) as hdus:
        old = hdus[0].header.copy()
        hdus[0].data = hdus[0].data.transpose(3, 4, 1, 0, 2)
        for new, axis in enumerate("35412", 1):
            for key in old:
                if re.fullmatch(rf"C[A-Z]+{axis}|P[SV]{axis}_\d", key):
                    hdus[0].header[key.replace(axis, str(new), 1)] = old[key]
        hdus.writeto(twin := path.with_name(path.name.replace("_im", "_sp")))
    return twin


def test_the_transposed_copy_of_an_sst_cube(tmp_path):
    cavity = np.linspace(-0.05, 0.07, 48).reshape(6, 8)
    twin = transpose_as_sstred(path := write_sst(tmp_path / "nb_im.fits", cavity=cavity))
    result = velocity(sf.read_cube(twin, scan=1, stokes=0), 6563.1)
    np.testing.assert_allclose(result.data, np.zeros((6, 8)), atol=1e-3)
    assert result.date.isot == "2019-04-18T10:00:36.000"
    assert (is_companion(twin), is_companion(path)) == (True, False)
    path.unlink()
    assert not is_companion(twin)


def test_an_sst_cube_whose_cavity_errors_have_been_corrected(tmp_path):
    path = write_sst(tmp_path / "nb_cmapcorr_im.fits", scans=1, stokes=1)
    fits.setval(path, "CWDIS3", value="Lookup")
    fits.setval(path, "PRSTEP1", value="SPECTRAL-COORDINATE-DISTORTION-CORRECTION")
    with pytest.warns(sf.SunkitFibrilWarning, match="cavity errors"):
        sf.read_cube(path)
    fits.setval(path, "PRSTEP2", value="SPECTRAL-DISTORTION-CORRECTION")
    np.testing.assert_allclose(velocity(sf.read_cube(path), 6563.1).data, 0, atol=1e-3)


def test_the_frames_of_an_sst_series_at_one_wavelength(tmp_path):
    path = write_sst(tmp_path / "nb_im.fits", scans=3)
    with pytest.raises(ValueError, match=r"3 x 4 x 13 images.*plane="):
        sf.read_sequence(path)
    for file, plane in ((path, (0, 4)), (transpose_as_sstred(path), (0, 4))):
        last = sf.read_sequence(file, plane=plane)[2]
        np.testing.assert_array_equal(last.data, fits.getdata(path)[2, 0, 4])
        assert (last.date.isot, last.wavelength) == ("2019-04-18T10:01:04.000", 6562.8 * u.AA)
        assert last.pixel_to_world(7 * u.pix, 5 * u.pix).Tx.arcsec == pytest.approx(402.42, abs=1e-4)
    assert unpack_cube(sf.read_cube(path)[:, 0, :, :, 3]).grid.cards["TIMEAXIS"] == 2
