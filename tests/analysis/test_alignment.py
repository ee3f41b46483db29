import astropy.units as u
import dask.array
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from astropy.time import Time
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril._utils.angles import axial_difference
from sunkit_fibril._world.cube.plane_shifts import without_plane_shifts
from sunkit_fibril._world.disk.limb import find_limb
from sunkit_fibril._world.grid import SkyGrid

PIXEL = u.arcsec / u.pix
START = Time("2020-06-06T12:00")
OFFSETS = np.linspace(-1.2, 1.2, 9)


def noise(seed, sigma, shape=(240, 240)):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return values / values.std()


def placed(data, west=100, north=-50, minutes=0, scale=2, **options):
    center = SkyCoord(west, north, unit="arcsec", frame="helioprojective")
    return sf.make_map(data, scale=scale * PIXEL, center=center, date=START + minutes * u.min, **options)


FLUX = noise(0, 2) ** 3
UMBRAE = ndimage.gaussian_filter(1.0 * ndimage.binary_opening(np.abs(FLUX) > 5, np.ones((4, 4))), 0.7)
MAGNETOGRAM = placed(100 * FLUX * u.G)
H_ALPHA = placed(100 + 15 * np.tanh(np.abs(FLUX) / 2) - 50 * UMBRAE + 2 * noise(1, 1))
CUT = H_ALPHA.submap([90, 80] * u.pix, top_right=[159, 149] * u.pix)


def corners_apart(first, second, flip=False):
    x, y = [0, 69, 0], np.array([0, 0, 69])
    found = SkyGrid.from_map(first).to_sky(x, 69 - y if flip else y)
    return np.abs(found - SkyGrid.from_map(second).to_sky(x, y)).max()


@pytest.mark.parametrize("reference", [MAGNETOGRAM, H_ALPHA], ids=["magnetogram", "image"])
def test_shift_roll_and_scale_are_corrected_and_recorded(reference):
    wrong = placed(CUT.data, 110 + 70, -60 - 60, scale=2.06, rotation=9 * u.deg)
    found = sf.coalign(wrong, reference)
    assert np.array_equal(found.data, CUT.data)
    assert corners_apart(found, CUT) < 1
    assert [found.meta[f"coal_{key}"] for key in ("dx", "dy", "rol")] == pytest.approx([-70, 60, -9], abs=0.3)
    assert found.meta["coal_scl"] == pytest.approx(2 / 2.06, abs=0.005)
    assert 0 <= found.meta["coaledxy"] < 0.5


def test_a_continuum_image_matches_by_its_spots():
    spots = ndimage.gaussian_filter(1.0 * (noise(2, 3) > 1.7), 1)
    continuum = placed(1000 - 600 * spots + 10 * noise(3, 1))
    image = placed((100 - 40 * spots + 5 * noise(4, 1.5))[80:150, 90:160], 140, -30)
    assert corners_apart(sf.coalign(image, continuum), CUT) < 1.5


def test_a_reference_from_an_hour_earlier_is_rotated():
    later = placed(CUT.data, minutes=60)
    carried = SkyGrid.from_map(CUT).carry(np.array([110 - 60j]), SkyGrid.from_map(later))[0]
    assert carried.real > 118
    found = sf.coalign(later, MAGNETOGRAM).center
    assert complex(found.Tx.arcsec, found.Ty.arcsec) == pytest.approx(carried, abs=0.4)


@pytest.mark.parametrize(
    ("smap", "message"),
    [
        (placed(CUT.data[::-1]), "Only the mirror image"),
        (placed(100 + noise(5, 2, (70, 70))), "stands out from chance"),
        (placed(np.ones((70, 70))), "stands out from chance"),
        (placed(CUT.data, west=-700), "does not cover"),
        (placed(CUT.data[:9]), "too small"),
        (sf.make_map(CUT.data, scale=2 * PIXEL), "full_search=True"),
    ],
)
def test_refusals(smap, message):
    with pytest.raises(ValueError, match=message):
        sf.coalign(smap, MAGNETOGRAM)


def test_a_full_search_finds_a_mirrored_map_without_pointing():
    sun = sf.data.simulate_disk(size=160)
    part = sun.submap([45, 50] * u.pix, top_right=[84, 89] * u.pix)
    bare = sf.make_map(part.data.T, scale=part.scale[0])
    found = sf.coalign(bare, sun, full_search=True)
    assert found.meta["coal_mir"]
    assert found.date == sun.date
    there, truth = SkyGrid.from_map(found).to_sky([0, 39], [5, 30]), SkyGrid.from_map(part).to_sky([5, 30], [0, 39])
    assert np.abs(there - truth).max() < 2


def test_a_tracing_a_field_and_a_cube_take_a_pointing():
    data = sf.data.simulate_fibrils(shape=(96, 96)).image.data
    bare, right = sf.make_map(data, scale=0.1 * PIXEL), placed(data, 400, scale=0.102, rotation=40 * u.deg)
    copied = sf.copy_pointing(sf.trace_fibrils(bare, method="threshold"), right)
    direct = sf.trace_fibrils(right, method="threshold", off_limb=True)
    for name in ("length", "surface_length", "curvature"):
        assert u.allclose(copied.catalog[name], direct.catalog[name], rtol=0.03), name
    for name in ("orientation", "surface_orientation"):
        assert np.abs(axial_difference(copied.catalog[name].value, direct.catalog[name].value)).max() < 0.1
    assert copied.catalog["end"].separation(direct.catalog["end"]).arcsec.max() < 0.01
    assert np.nanmax(np.abs(axial_difference(copied.orientation.data, direct.orientation.data))) < 0.1
    field = sf.copy_pointing(sf.orientation_field(bare), right)
    assert np.nanmedian(np.abs(axial_difference(field.orientation.data, direct.orientation.data))) < 5
    cube = sf.make_cube(np.dstack([data] * 3), [3, 2, 1] * u.um, scale=1 * PIXEL, spectral_axis=2, uncertainty=0.1)
    moved = sf.copy_pointing(cube, right)
    assert moved.wcs.pixel_to_world(5, 7, 0)[0].separation(right.wcs.pixel_to_world(5, 7)) < 1e-3 * u.arcsec
    assert u.allclose(moved.axis_world_coords("em.wl")[0], [3, 2, 1] * u.um)
    with pytest.raises(ValueError, match="must be the same pixels"):
        sf.copy_pointing(cube, CUT)


TEXTURE = noise(6, 1.5, (160, 160))


def frame(shift=0j, degrees=0, warp=0, seed=0):
    """The middle of the texture, in which a feature at p has moved to p * exp(1j * degrees) + shift."""
    y, x = np.indices((96, 96)) - 47.5
    source = (x + 1j * y + warp - shift) * np.exp(-1j * np.radians(degrees)) + (79.5 + 79.5j)
    data = ndimage.map_coordinates(TEXTURE, [source.imag, source.real]) + 0.1 * noise(seed, 0, x.shape)
    return sf.make_map(10 + data, scale=0.5 * PIXEL, date=START + seed * u.min)


@settings(max_examples=8, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.complex_numbers(max_magnitude=15), st.floats(-8, 8))
def test_any_shift_and_turn_is_removed(shift, degrees):
    first, second = sf.align_frames([frame(), frame(shift, degrees, seed=1)])
    assert complex(second.meta["algn_dx"], second.meta["algn_dy"]) == pytest.approx(shift / 2, abs=0.02)
    assert second.meta["algn_rol"] == pytest.approx(degrees, abs=0.1)
    assert np.nanstd(second.data - first.data) < 0.16
    assert (second.date.isot, second.reference_date.isot) == ((START + 1 * u.min).isot, START.isot)


def test_a_cloudy_frame_is_named_and_passed_over():
    cloud = sf.make_map(noise(9, 1, (96, 96)), scale=0.5 * PIXEL)
    with pytest.warns(sf.SunkitFibrilWarning, match=r"frames \[2\]"):
        aligned = sf.align_frames([frame(), frame(2), cloud, frame(4j)])
    assert [each.meta["aligned"] for each in aligned] == [True, True, False, True]
    assert aligned[3].meta["algn_dy"] == pytest.approx(2, abs=0.02)
    with pytest.raises(ValueError, match="alike beyond chance"):
        sf.align_frames([frame(), cloud])


def test_aligned_frames_stand_still_on_the_rotating_sun():
    later = SkyGrid.from_map(placed(FLUX, minutes=60))
    y, x = np.indices(FLUX.shape)
    image = ndimage.map_coordinates(H_ALPHA.data, later.locate(H_ALPHA, x, y)[::-1], mode="nearest")
    first, second = sf.align_frames(sunpy.map.MapSequence([H_ALPHA, placed(image, minutes=60)]))
    assert abs(second.meta["algn_dx"]) < 0.1
    assert np.nanstd(second.data - first.data) < 0.1 * first.data.std()
    assert SkyGrid.from_map(first).locate(second, 50, 60) == pytest.approx((50, 60), abs=1e-3)


def test_destretching_removes_the_distortion_by_the_seeing():
    warps = [0.8 * (noise(seed, 15, (96, 96)) + 1j * noise(seed + 9, 15, (96, 96))) for seed in range(4)]
    frames = [frame(warp=warp, seed=seed) for seed, warp in enumerate(warps)]
    rigid, destretched = (
        np.nanmedian(np.std([each.data for each in sf.align_frames(frames, destretch=option)], axis=0))
        for option in (False, True)
    )
    assert destretched < 0.7 * rigid


def scan(shifts):
    line = 1 - 0.6 * np.exp(-2 * OFFSETS**2)
    planes = [
        depth * frame(shift, seed=seed).data for seed, (depth, shift) in enumerate(zip(line, shifts, strict=True))
    ]
    return sf.make_cube(np.array(planes), (6562.8 + OFFSETS) * u.AA, scale=0.5 * PIXEL, uncertainty=0.1)


SHIFTS = np.array([0, 0, 1.3, -0.8j, 0, 0, 2 + 1j, 0, 0])


@pytest.mark.parametrize("lazy", [False, True])
def test_planes_are_moved_to_their_median(lazy):
    cube = scan(SHIFTS)
    aligned = sf.align_cube(type(cube)(dask.array.from_array(cube.data), cube.wcs) if lazy else cube)
    assert np.array(aligned.meta["plane_shifts"]) @ [1, 1j] == pytest.approx(SHIFTS, abs=0.05)
    assert np.nanstd(np.asarray(aligned.data) - scan(0 * SHIFTS).data, axis=(1, 2)).max() < 0.15
    assert "plane_shifts" not in cube.meta


def test_line_fits_do_not_report_shifted_planes_as_a_signal():
    still = sf.measure_line(scan(0 * SHIFTS))
    assert "plnshift" not in still.core_width.meta
    with pytest.warns(sf.SunkitFibrilWarning, match="displaced by up to 2.2 pixels"):
        aligned = sf.measure_line(scan(SHIFTS))
    assert aligned.core_width.meta["plnshift"] == pytest.approx(abs(2 + 1j), abs=0.05)
    left = sf.measure_line(scan(SHIFTS), align=False)
    scatter = [np.nanstd(each.cog_velocity.data[5:-5, 5:-5]) for each in (still, aligned, left)]
    assert scatter[1] < 1.1 * scatter[0] < scatter[2] / 1.5


def test_real_scans_are_shifted_only_if_they_need_it(real_data):
    options = {"wavelength_card": "WAVEOFF", "line_center": 5576.09 * u.AA, "wavelength_unit": "mA"}
    with pytest.warns(sf.SunkitFibrilWarning, match="displaced by up to 1"):
        without_plane_shifts(sf.read_cube(real_data / "sot", **options)[:, 150:350, 150:350])
    for cube in (sf.data.fiss_scan(), sf.data.ibis_scan()):
        assert without_plane_shifts(cube) is cube


def test_real_cut_outs_agree_in_scale_within_their_errors(real_data):
    with pytest.warns(sf.SunkitFibrilWarning, match="limb"):
        disk = sf.read_map(real_data / "bbso_2015/bbso_halph_fl_20150804_183249.jpg", date="2015-08-04 18:32:49")
    grey = sf.read_map(real_data / "bbso_2015/gong_magxx_fd_20150804_182203.jpg", scale=1 * PIXEL).data.astype(float)
    limb, found = find_limb(grey), []
    scale = 945.8 / limb.radius
    middle = scale * (complex(*grey.shape[::-1]) / 2 - 0.5 - 0.5j - limb.centre)
    center = SkyCoord(middle.real, middle.imag, unit="arcsec", frame="helioprojective")
    reference = sf.make_map((grey - 128) * u.G, scale=scale * PIXEL, center=center, date="2015-08-04 18:22:03")
    for corner in ([730, 1000], [1110, 1040], [860, 560], [410, 610]):
        part = disk.submap(corner * u.pix, top_right=np.add(corner, 319) * u.pix)
        found.append(sf.coalign(part, reference, max_shift=20 * u.arcsec).meta)
    scales, errors = (np.array([meta[key] for meta in found]) for key in ("coal_scl", "coalescl"))
    assert np.abs((scales - np.average(scales, weights=errors**-2)) / errors).max() < 2
