import astropy.units as u
import pytest
from numpy.testing import assert_allclose

from sunkit_fibril._world.cube.wavelength_units import absolute_wavelengths
from sunkit_fibril.io.cubes.wavelength_lists import parse_wavelengths, read_wavelengths

EXPECTED = [6562.2, 6562.8, 6563.4]


def angstrom(path, unit=None, line_center=None):
    return absolute_wavelengths(read_wavelengths(path), unit, line_center).to_value(u.AA)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "6562.2\r\n6562.8\r\n\r\n6563.4",
        "# wavelength [nm]\n656.22\n656.28\n656.34",
        "wavelength_nm\n656.22\n656.28\n656.34",
        "# lambda (m)\n6.5622e-7\n6.5628D-07\n6.5634E-7",
        "# A scan of the 656.3 nm line\n6562.2\n6562.8  # the core\n6563.4",
        "Wavelength in Ångström\n6562.2,\n6562.8,\n6563.4,",
        "656.22 nm\n656.28nm\n656.34 nm",
        "6562.2 Å; 6562.8 Å; 6563.4 Å",
        "6562.2\t6562.8\n6563.4",
        "[6562.2 6562.8\n 6563.4]",
        "<Quantity [656.22, 656.28, 656.34] nm>",
        "wav = [6562.2, 6562.8, $\n 6563.4]",
        ',"wavelength"\n0,6562.2\n1,6562.8\n2,6563.4',
    ],
)
def test_lists_as_people_save_them(tmp_path, text, encoding):
    (tmp_path / "w.txt").write_bytes(text.encode(encoding))
    assert_allclose(angstrom(tmp_path / "w.txt"), EXPECTED, rtol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("656.22\n656.28\n656.34", "cannot be Angstrom"),
        ("1082.9 1083.0 1083.1", "cannot be Angstrom"),
        ("6.5622e-7 6.5628e-7", "cannot be Angstrom"),
        ("-0.6 0 0.6", "line_center="),
        ("6562,2\n6562,8\n6563,4", "decimal commas"),
        ("6562,2;6562,8;6563,4", "decimal commas"),
        ("6562.2 0.4\n6562.8 0.2\n6563.4 0.4", "several columns"),
        ("6562.2 6564.0\n6562.8 6564.6", "several columns"),
        ("6562.2\n6562.8x\n", "line 2"),
        ("656.22 nm\n6562.8 A", "several units"),
        ("wavelength", "no numbers"),
    ],
)
def test_doubtful_lists_are_refused(tmp_path, text, message):
    (tmp_path / "w.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        angstrom(tmp_path / "w.txt")


def test_ultraviolet_lines_need_no_unit(tmp_path):
    (tmp_path / "w.txt").write_text("1393.5 1394")
    assert_allclose(angstrom(tmp_path / "w.txt"), [1393.5, 1394])


def test_idl_save_files(idl_file):
    assert_allclose(angstrom(idl_file("spect_pos", EXPECTED)), EXPECTED, rtol=1e-12)
    assert_allclose(angstrom(idl_file("lambda", [656.22, 656.28, 656.34])), EXPECTED, rtol=1e-12)
    assert_allclose(angstrom(idl_file("spect_pos", [-600, 0, 600]), "mA", 6562.8 * u.AA), EXPECTED, rtol=1e-12)
    with pytest.raises(ValueError, match="SPECT_POS"):
        read_wavelengths(idl_file("times", EXPECTED))


@pytest.mark.parametrize("gap", ["NaN", "#DIV/0!", "#N/A", "#WERT!", "-inf", "NA", '"nan"', "NULL"])
@pytest.mark.parametrize("line", [2, 3])
def test_a_missing_value_is_named(gap, line):
    lines = ["# Note! NaN marks a gap", "6562.3", "6562.8", "6563.3"]
    lines[line - 1] = gap
    with pytest.raises(ValueError, match=f"line {line} holds"):
        parse_wavelengths("\n".join(lines))


def test_the_first_value_is_never_taken_for_a_heading():
    rest = "\n6562.55\n6562.8\n6563.05\n6563.3"
    assert parse_wavelengths("wavelength\n\uff16\uff15\uff16\uff12\uff0e\uff13" + rest)[0] == 6562.3
    assert len(parse_wavelengths("H-alpha 6562.8" + rest)) == 4
    with pytest.raises(ValueError, match="line 2 holds 'about"):
        parse_wavelengths("wavelength\nabout 6562.3" + rest)
