"""Every public result class is found here by itself, made by its docstring's example, and tried as a user would."""

import base64
import doctest
import io
import pickle
import re
from functools import cache

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
import pytest
import sunpy.map
from astropy.coordinates import SkyCoord
from astropy.table import QTable, Table
from matplotlib.figure import Figure
from sunpy.map import GenericMap

import sunkit_fibril as sf
from sunkit_fibril._utils.result import Result
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.maps import kind_of
from sunkit_fibril._world.regrid import MapKind

PUBLIC = [getattr(module, name) for module in (sf, sf.analysis) for name in module.__all__]
# Every other public class must behave as a result does.
NOT_RESULTS = ("BatchReport", "FitStatus", "FrameSeries", "SpectralSOM", "SunkitFibrilWarning", "TrainingReport")
CLASSES = {cls.__name__: cls for cls in PUBLIC if isinstance(cls, type) and cls.__name__ not in NOT_RESULTS}


@cache
def example(name):
    cls = CLASSES[name]
    names = {name: cls}
    for line in doctest.DocTestParser().get_examples(cls.__doc__):
        exec(line.source, names)
    made = [value for value in names.values() if isinstance(value, cls)]
    assert made, f"The example in the docstring of {name} must make one and give it a name."
    return made[0]


@cache
def derived():
    """The Maps and tables that come from functions and methods."""
    analysis, tracing, segmentation = sf.analysis, example("FibrilTracing"), example("SpectralSegmentation")
    *field, b_los = sf.data.simulate_fibrils(shape=(128, 128)).magnetic_field()
    shear, error = sf.shear_angle(tracing.orientation, *field), analysis.shear_error(tracing.orientation_error, *field)
    dense, confidence = analysis.dense_orientation(tracing.orientation)
    return {
        **{"shear": shear, "error": error, "dense": dense, "confidence": confidence, "class": segmentation.mask(3)},
        "potential": analysis.potential_field(b_los)[0],
        "by_fibril": analysis.shear_by_fibril(shear, tracing, error=error),
        "by_region": analysis.shear_by_region(shear),
        "profile": analysis.sample_map(tracing, tracing.image),
        "with_spectra": analysis.catalog_with_spectra(tracing, segmentation=sf.segment_spectra([tracing.image])),
        "summary": segmentation.summary(),
        "history": example("FibrilTracks").history(1),
    }


def parts(name, kind):
    if name == "derived":
        found = derived()
    else:
        result = example(name)
        found = {key: getattr(result, key) for key in dir(result) if not key.startswith("_")}
        found |= {f"{key}[{k}]": v for key, each in found.items() if isinstance(each, dict) for k, v in each.items()}
    return {key: value for key, value in found.items() if isinstance(value, kind)}


def middle(smap):
    rows, columns = smap.data.shape
    return SkyGrid.from_map(smap).to_sky((columns - 1) / 2, (rows - 1) / 2)


def filled(smap):
    return smap.data != 0 if smap.dtype.kind in "iu" else np.isfinite(smap.data)


def check_map(smap, path):
    turned = smap.rotate(30 * u.deg)
    rows, columns = smap.data.shape
    changes = {
        "rotate": turned,
        "resample": smap.resample([columns // 2, rows // 2] * u.pix),
        "superpixel": smap.superpixel([2, 2] * u.pix),
        "submap": smap.submap([1, 1] * u.pix, top_right=[columns - 2, rows - 2] * u.pix),
        "reproject_to": smap.reproject_to(turned.wcs),
    }
    smap.save(path)
    changes["save"] = sunpy.map.Map(path, memmap=False)
    for operation, changed in changes.items():
        assert (changed.unit, changed.date, kind_of(changed)) == (smap.unit, smap.date, kind_of(smap)), operation
        assert abs(middle(changed) - middle(smap)) < 0.01, operation
        area = (changed.scale[0] / smap.scale[0]).to_value(u.one) ** 2
        assert filled(changed).sum() * area >= 0.7 * filled(smap)[1:-1, 1:-1].sum(), operation
        if smap.dtype.kind in "iu":
            assert changed.dtype.kind in "iu", operation
            assert set(changed.data.flat) <= {*smap.data.flat, kind_of(smap).blank}, operation
        elif filled(smap).any() and not kind_of(smap).axial and kind_of(smap).name != "IMAGE":
            slack = 0.5 * (np.nanmax(smap.data) - np.nanmin(smap.data)) + 1e-6 * np.nanmax(np.abs(smap.data))
            assert np.nanmax(changed.data) <= np.nanmax(smap.data) + slack, operation
    assert turned.plot(axes=Figure().add_subplot(projection=turned)).get_array().shape == turned.data.shape


def check_table(table, path):
    for suffix in (".ecsv", ".fits", ".csv"):
        table.write(path.with_suffix(suffix))
        read = QTable.read(path.with_suffix(suffix))
        assert len(read) == len(table) > 0
        for name, column in table.columns.items():
            if isinstance(column, SkyCoord):
                name, column = f"{name}_Tx", u.Quantity(column.Tx)
            if not isinstance(column, np.ndarray) or column.dtype.kind not in "iuf":
                assert name in read.colnames
            elif suffix == ".csv":
                values = read[name] if column.ndim == 1 else np.transpose([read[f"{name}_{i}"] for i in range(9)])
                np.testing.assert_allclose(np.ma.filled(values * 1.0, np.nan), np.asarray(column), 1e-2, 1e-3)
            else:
                assert (read[name].unit or u.one) == (column.unit or u.one), (name, suffix)
                values = np.asarray(getattr(read[name], "unmasked", read[name]))
                np.testing.assert_allclose(values, np.asarray(column), 1e-6)


@pytest.mark.parametrize("name", [*CLASSES, "derived"])
def test_maps_and_tables_survive_sunpy_and_astropy(name, tmp_path):
    maps = parts(name, GenericMap)
    for key, smap in maps.items():
        # A Map whose maker forgot its kind would be interpolated as any measured value.
        titled = MapKind.from_title(smap.meta["btype"])
        assert titled is MapKind.VALUES or kind_of(smap).name.endswith(titled.name), key
    # Maps of one kind, type, unit and set of gaps are treated alike, so one stands for the others.
    unlike = {(kind_of(m), m.dtype, m.unit, filled(m).tobytes()): (key, m, check_map) for key, m in maps.items()}
    checks = list(unlike.values())
    checks += [(key, part, check_table) for key, part in parts(name, Table).items()]
    assert checks
    for index, (key, part, check) in enumerate(checks):
        try:
            check(part, tmp_path / f"{index}.fits")
        except Exception as error:
            error.add_note(f"in {name}.{key}")
            raise


@pytest.mark.parametrize("name", CLASSES)
def test_common_manners(name, tmp_path):
    result, figure = example(name), Figure()
    assert isinstance(result, Result)
    assert result.plot(figure=figure) is figure
    assert figure.axes
    result.write(tmp_path / "result.fits")
    for copy in (type(result).read(tmp_path / "result.fits"), pickle.loads(pickle.dumps(result))):
        assert repr(copy) == repr(result)
    assert len(repr(result)) < 200
    open_figures = plt.get_fignums()
    page = result._repr_html_()
    assert plt.get_fignums() == open_figures
    assert page.count("<tr>") >= 2
    picture = plt.imread(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', page)[1])))
    assert picture.std() > 0.05


def test_text_from_a_header_stays_text():
    image = sf.data.simulate_fibrils(shape=(64, 64)).image
    image.meta.update({"instrume": "<b>{x}", "detector": r"$\bad$ {x}"})
    tracing = sf.trace_fibrils(image, method="threshold")
    for page in (tracing._repr_html_(), tracing.image._repr_html_()):
        assert "&lt;b&gt;{x}" in page
        assert "<b>{x}" not in page
    assert r"$\bad$ {x}" in tracing.mask.name
