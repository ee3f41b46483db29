import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from numpy.testing import assert_array_equal
from PIL import Image

import sunkit_fibril as sf
from sunkit_fibril.cli import main
from sunkit_fibril.cli.arguments import build_parser


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):
        yield


def modules_after(*commands):
    """Run commands in a new process, and return the packages that it then holds."""
    code = f"""
import sys
from sunkit_fibril.cli import main
for command in {commands!r}:
    try:
        status = main(command.split())
    except SystemExit as stop:
        status = stop.code
    assert status == 0, command
print(*{{name.partition('.')[0] for name in sys.modules}})
"""
    printed = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True, check=True).stdout
    return set(printed.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    modules = modules_after(
        "--help", "--version", *(f"{verb} --help" for verb in ["demo", "trace", "fit", "segment", "train"])
    )
    assert "sunkit_fibril" in modules
    assert not modules & {"numpy", "astropy", "sunpy", "torch", "numba", "dask", "matplotlib"}


@pytest.mark.parametrize(
    ("verb", "word"),
    [
        ("", "segment"),
        ("demo", "--output"),
        ("trace", "--samples"),
        ("fit", "--window"),
        ("segment", "--som"),
        ("train", "--steps"),
    ],
)
def test_help_lists_the_options(verb, word, capsys):
    with pytest.raises(SystemExit) as stop:
        main(f"{verb} --help".split())
    assert stop.value.code == 0
    assert word in capsys.readouterr().out


def test_the_demo_writes_its_results_and_replaces_nothing(capsys):
    Path("demo.fibrils.png").write_text("from an earlier run")
    assert main(["demo"]) == 0
    assert Path("demo.fibrils.png").read_text() == "from an earlier run"
    count = len(sf.FibrilTracing.read("demo_2.fibrils.fits").catalog)
    assert count > 20
    assert f"Found {count} fibrils" in capsys.readouterr().out
    assert np.isfinite(sf.LineFit.read("demo_2.lines.fits").velocity.data).mean() > 0.99
    assert sf.SpectralSegmentation.read("demo_2.classes.fits").labels.data.max() == 16
    for product in ("fibrils", "lines", "classes"):
        with Image.open(f"demo_2.{product}.png") as picture:
            assert np.asarray(picture).std() > 10


def test_a_picture_needs_its_scale(capsys):
    image = sf.data.simulate_fibrils(shape=(96, 96)).image.data
    Image.fromarray(np.uint8(255 * image / image.max())).save("a.png")
    assert main(["trace", "a.png"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "--scale" in line
    assert list(Path().iterdir()) == [Path("a.png")]

    assert main(["trace", "a.png", "--scale", "0.1", "--polarity", "bright", "--samples", "3", "-o", "b.fits"]) == 0
    expected = sf.trace_fibrils(sf.read_map("a.png", scale=0.1 * u.arcsec / u.pix), polarity="bright", samples=3)
    assert_array_equal(sf.FibrilTracing.read("b.fits").probability.data, expected.probability.data)


def test_fit_passes_its_options_on(write_scan):
    source = write_scan("scan.fits")
    cube = sf.read_cube(source)
    field = sf.fit_line(cube).depth
    corners = field.pixel_to_world([1, 8] * u.pix, [1, 8] * u.pix)
    limits = [f"{value:.3f}" for corner in corners for value in (corner.Tx.arcsec, corner.Ty.arcsec)]
    assert (
        main(["fit", "scan.fits", "--window", "6561.4,6564", "--rest-wavelength", "656.283nm", "--quiet-sun", *limits])
        == 0
    )
    expected = sf.fit_line(
        cube, window=[6561.4, 6564] * u.AA, rest_wavelength=(656.283 * u.nm).to(u.AA), quiet_sun=SkyCoord(corners)
    )
    fit = sf.LineFit.read("scan.lines.fits")
    assert_array_equal(fit.velocity.data, expected.velocity.data)
    assert_array_equal(fit.depth.data, expected.depth.data)


def test_five_points_without_a_wcs_lead_to_the_options_that_work(capsys):
    wavelengths = 6562.8 + np.array([-0.6, -0.4, 0, 0.4, 0.6])
    fits.writeto("bare.fits", sf.data.simulate_scan(shape=(16, 16), wavelengths=wavelengths * u.AA).cube.data)
    np.savetxt("points.txt", wavelengths, header="Angstrom")
    command = ["fit", "bare.fits", "--scale", "0.1"]
    for remedy in (["--wavelengths", "points.txt"], ["--model-free"]):
        assert main(command) == 1
        assert remedy[0] in capsys.readouterr().err
        command += remedy
    assert main(command) == 0
    assert np.isfinite(sf.LineMeasures.read("bare.measures.fits").core_velocity.data).any()


@pytest.mark.parametrize(
    ("words", "flags"),
    [
        ("fit scan.fits --window 6562.7,6562.9", "--window"),
        ("fit scan.fits -o taken.fits", "--overwrite"),
        ("fit bare.fits --wavelengths 6562,6563,6564,6565", "--spectral-axis"),
        ("fit bare.fits --wavelengths 6562,6563,6564", "--scale"),
        ("segment bare.fits bare2.fits", "--wavelengths"),
        ("fit scale=1.fits", None),
    ],
)
def test_the_flag_suggested_follows_from_the_kind_of_error(words, flags, write_scan, capsys):
    write_scan("scan.fits")
    for name in ("bare.fits", "bare2.fits", "taken.fits"):
        fits.writeto(name, np.ones((3, 8, 8)))
    assert main(words.split()) == 1
    assert re.findall(r"On the command line: (.*)\.\)", capsys.readouterr().err) == ([flags] if flags else [])


@pytest.mark.filterwarnings("default::sunkit_fibril.SunkitFibrilWarning")
def test_a_warning_is_one_line_for_each_file(write_scan, capsys):
    write_scan("a.fits")
    write_scan("b.fits")
    assert main(["fit", "a.fits", "b.fits", "--rest-wavelength", "6564.6"]) == 0
    lines = capsys.readouterr().err.splitlines()
    assert [re.fullmatch(r"sunkit-fibril: Warning: .*(.\.fits): .*air and vacuum.*", line)[1] for line in lines] == [
        "a.fits",
        "b.fits",
    ]


def test_failures_are_listed_a_line_each(write_scan, capsys):
    write_scan("in/good.fits")
    Path("in/empty.fits").touch()
    Path("in/text.fits").write_text("not FITS")
    assert main(["segment", "in", "-o", "out", "--shape", "2x3"]) == 1
    printed = capsys.readouterr()
    assert printed.out.startswith("1 written, 0 already up to date, 2 failed")
    assert [re.search(r"\w+\.fits", line)[0] for line in printed.err.splitlines()] == ["empty.fits", "text.fits"]
    assert sf.SpectralSegmentation.read("out/good.classes.fits").labels.data.max() == 6


def test_a_wrong_option_is_reported_once(write_frame, capsys):
    assert main(["trace", str(write_frame("a.fits")), str(write_frame("b.fits")), "--samples", "0"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "All 2 inputs failed: samples is 0" in line


def test_a_trained_model_traces(write_frame, capsys):
    Path("empty/image").mkdir(parents=True)
    assert main(["train", "empty", "-o", "model.safetensors"]) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1

    for number in range(2):
        write_frame(f"set/image/{number}.fits", seed=number)
    assert main(["train", "set", "-o", "model.safetensors", "--steps", "1", "--width", "4"]) == 0
    assert main(["trace", "set/image/0.fits", "--model", "model.safetensors", "--samples", "2"]) == 0


def test_an_interruption_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr(sf, "fit_files", mock.Mock(side_effect=KeyboardInterrupt))
    assert main(["fit", "scan.fits"]) == 130
    assert len(capsys.readouterr().err.splitlines()) == 1


@pytest.mark.parametrize(
    ("words", "name", "expected"),
    [
        ("trace a --scale 0.1", "scale", 0.1 * u.arcsec / u.pix),
        ("trace a --scale 0.1,0.2", "scale", [0.1, 0.2] * u.arcsec / u.pix),
        ("trace a --scale 30mas/pix", "scale", 0.03 * u.arcsec / u.pix),
        ("fit a --wavelengths 656.1,656.2,656.3nm", "wavelengths", [6561, 6562, 6563] * u.AA),
        ("fit a --window 1.5", "window", 1.5 * u.AA),
    ],
)
def test_quantities_are_read(words, name, expected):
    assert u.allclose(getattr(build_parser().parse_args(words.split()), name), expected)


@pytest.mark.parametrize(
    "words",
    [
        "trace a --scale big",
        "trace a --scale 1,05",
        "trace a --scale 0,1arcsec/pix",
        "trace a --scale 70km",
        "trace a --seed -1",
        "segment a --shape 16",
        "fit a --wavelengths missing.txt",
        "fit a --wavelengths atlas.txt",
    ],
)
def test_unreadable_values_are_named(words, capsys):
    Path("atlas.txt").write_text("6562.0 0.9\n6562.8 0.2\n")
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert words.split()[-1] in capsys.readouterr().err.splitlines()[-1]


def test_the_documented_commands_parse():
    root = Path(__file__).parents[2]
    Path("wavelengths.txt").write_text("6562\n6563\n")
    pages = [page for page in (root / "docs").rglob("*.rst") if "_build" not in page.parts]
    commands = [
        line
        for page in pages
        for line in re.findall(r"\$ sunkit-fibril ([^#\\\n]*)(?:#|$)", page.read_text("utf-8"), re.M)
    ]
    assert len(commands) > 5
    for command in commands:
        build_parser().parse_args(re.sub(r"\S+\.txt", "wavelengths.txt", command).split())


def test_a_cause_that_names_its_file_is_given_once(capsys):
    for name in "abc":
        Image.fromarray(np.eye(40, dtype=np.uint8)).save(f"{name}.png")
    assert main(["trace", ".", "--method", "threshold"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search("All 3 inputs failed.*--scale", line)
    Path("d.fits").touch()
    assert main(["trace", ".", "--method", "threshold"]) == 1
    pictures, empty = capsys.readouterr().err.splitlines()
    assert re.search(r"a\.png.*b\.png.*c\.png.*--scale", pictures)
    assert "d.fits" in empty
