import gc
from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from matplotlib import rcParamsDefault
from matplotlib.backend_bases import KeyEvent, MouseEvent
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import sunkit_fibril as sf

Y, X = np.indices((80, 120))
IMAGE = sf.make_map(2 - np.exp(-((Y - 60.0) ** 2) / 6) + 0.001 * X, scale=0.1 * u.arcsec / u.pix)


@pytest.fixture(scope="module")
def tracing():
    """Fibrils 1 and 2 in line and 3 above them, of confidence 0.9, 0.8 and 0.6. The ridge on row 60 is not traced."""
    tracing = sf.trace_fibrils(IMAGE, method="threshold")[[]]
    for x, row in (([10, 50], 20), ([60, 110], 20), ([10, 110], 40)):
        tracing = tracing.add(tracing.grid.pixel_to_world(x, [row, row]))
    catalog = tracing.catalog.copy()
    catalog["confidence"], catalog["drawn"] = [0.9, 0.8, 0.6] * u.one, False
    return replace(tracing, catalog=catalog)


def opened(tracing, **options):
    editor = tracing.edit(figure=FigureCanvasAgg(Figure(dpi=60)).figure, **options)
    editor.figure.canvas.draw()
    return editor


def mouse(editor, x, y, name="button_press_event", axes=None, **options):
    canvas, place = editor.figure.canvas, (axes or editor.view.axes).transData.transform((x, y))
    for each in [name, "button_release_event"][: 1 + ("press" in name)]:
        canvas.callbacks.process(each, MouseEvent(each, canvas, *place, button=1, **options))


def press(editor, key):
    editor.figure.canvas.callbacks.process("key_press_event", KeyEvent("key_press_event", editor.figure.canvas, key))


def labels(editor):
    return sorted(editor.tracing.catalog["label"])


def test_delete_join_split_and_undo(tracing):
    editor = opened(tracing)
    mouse(editor, 30, 41)
    press(editor, "delete")
    assert labels(editor) == [1, 2]
    mouse(editor, 30, 20)
    mouse(editor, 80, 20, modifiers=["shift"])
    mouse(editor, 0.5, 0.5, axes=editor.view.buttons["Join"].ax)
    assert u.allclose(editor.tracing.catalog["length"], [10] * u.arcsec)
    mouse(editor, 35, 21)
    press(editor, "x")
    assert u.allclose(editor.tracing.catalog["length"], [2.5, 7.5] * u.arcsec, atol=0.11 * u.arcsec)
    for _ in range(4):
        press(editor, "u")
    assert np.array_equal(editor.tracing.labels.data, tracing.labels.data)
    assert "nothing to undo" in editor.view.status.get_text()


@pytest.mark.parametrize(("keys", "row"), [("a", 60), ("na", 62)])
def test_drawing_snaps_unless_that_is_switched_off(tracing, keys, row):
    editor = opened(tracing)
    for key in keys:
        press(editor, key)
    for x in (20, 100, 5):
        mouse(editor, x, 62)
    press(editor, "u")
    press(editor, "enter")
    added = editor.tracing[editor.tracing.catalog["drawn"]]
    assert np.allclose(added.points["y"].value, row, atol=0.3)
    assert added.catalog["length"][0].value == pytest.approx(8, abs=0.1)


def test_the_curves_and_their_doubtful_joins_can_be_hidden(tracing):
    points = tracing.points.copy()
    points["link_probability"][20] = 0.6
    editor = opened(replace(tracing, points=points))
    assert editor.view.doubtful.get_xydata().tolist() == [pytest.approx([30, 20])]
    coloured = []
    for _ in range(3):
        left, bottom, right, top = editor.view.axes.bbox.extents.astype(int)
        colours = np.asarray(editor.figure.canvas.buffer_rgba())[::-1][bottom:top, left:right, :3]
        coloured.append(bool(np.ptp(colours, axis=2).any()))
        press(editor, "b")
    assert coloured == [True, False, True]


def test_saving_replaces_only_the_window_s_own_file(tracing, tmp_path):
    (tmp_path / "mine.fits").write_text("earlier work")
    editor = opened(tracing, output=tmp_path / "mine.fits")
    press(editor, "w")
    mouse(editor, 30, 20)
    press(editor, "d")
    press(editor, "w")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine-2.fits", "mine.fits"]
    assert (tmp_path / "mine.fits").read_text() == "earlier work"
    assert list(sf.FibrilTracing.read(tmp_path / "mine-2.fits").catalog["label"]) == [2, 3]
    editor = opened(tracing, output=tmp_path / "mine.fits" / "impossible.fits")
    press(editor, "w")
    assert "mine.fits" in editor.view.status.get_text()
    assert "Saved" not in editor.view.status.get_text()


def test_a_refusal_is_shown_and_changes_nothing(tracing):
    editor = opened(tracing)
    mouse(editor, 10, 20)
    press(editor, "x")
    assert "too near an end of fibril 1" in editor.view.status.get_text()
    assert labels(editor) == [1, 2, 3]


def test_the_slider_hides_fibrils_and_the_screen_shows_it(tracing):
    editor = opened(tracing)
    canvas = editor.figure.canvas
    mouse(editor, 0.7, 0.5, axes=editor.view.confidence.ax)
    assert labels(editor) == [1, 2]
    quick = np.array(canvas.buffer_rgba())
    canvas.draw()
    assert np.array_equal(quick, canvas.buffer_rgba())
    for row, shown in ((20, True), (40, False)):
        x, y = editor.view.axes.transData.transform((30, row)).astype(int)
        patch = quick[::-1][y - 2 : y + 3, x].astype(int)
        assert (np.max(patch[:, 0] - patch[:, 2]) > 50) == shown
    editor.view.confidence.set_val(0)
    assert labels(editor) == [1, 2, 3]


def test_a_cube_gives_planes_and_the_spectrum_under_the_pointer(tracing):
    data = np.array([X + 1.0, Y + 1.0, X + Y + 1.0])
    editor = opened(tracing, cube=sf.make_cube(data, [6562, 6563, 6564] * u.AA, scale=0.1 * u.arcsec / u.pix)[:, 10:])
    mouse(editor, 70, 30, "motion_notify_event")
    assert list(editor.view.spectrum.get_ydata()) == [71, 31, 101]
    mouse(editor, 20, 60, "motion_notify_event")
    blitted = np.array(editor.figure.canvas.buffer_rgba())
    editor.figure.canvas.draw()
    assert np.array_equal(blitted, editor.figure.canvas.buffer_rgba())
    mouse(editor, 70, 3, "motion_notify_event")
    assert np.isnan(editor.view.spectrum.get_ydata()).all()
    editor.view.wavelength.set_val(1)
    assert np.array_equal(editor.view.image.get_array()[10:], data[1, 10:])
    press(editor, "t")
    assert np.array_equal(editor.view.image.get_array(), tracing.image.data)


def test_the_window_lists_its_keys_and_outlives_the_variable(tracing):
    view = opened(tracing).view
    gc.collect()
    keys = set(view.figure.texts[0].get_text().replace(",", "").split())
    assert {"d", "j", "x", "a", "u", "enter", "b", "w"} <= keys
    assert not keys & {key for name, taken in rcParamsDefault.items() if name.startswith("keymap") for key in taken}
    press(view, "d")
    assert "Click a fibril first" in view.status.get_text()
