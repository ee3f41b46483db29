import astropy.units as u
import numpy as np
import sunpy.coordinates
from astropy.coordinates import SkyCoord
from astropy.io import fits

from sunkit_fibril.batch.stamps import Stamp, append_stamp, digest, read_stamp


def options():
    def corners(x, **frame):
        return SkyCoord([0, x], [0, 5], unit="arcsec", frame=sunpy.coordinates.Helioprojective, **frame)

    large = np.zeros((100, 100), bool)
    marked = large.copy()
    marked[50, 50] = True
    return [
        *(None, 1, "1", 1.5, (1, 2), (2, 1), {"a": 1}, {"b": 1}),
        *(1 * u.AA, 1 * u.nm, [1, 2] * u.AA, 1.0000000001 * u.AA),
        *(large, marked, large.reshape(50, 200), np.ma.array(large, mask=marked)),
        *(corners(5), corners(5.001), corners(5, obstime="2020-01-01")),
    ]


def test_digests_tell_options_apart_and_are_repeatable():
    digests = [digest(option) for option in options()]
    assert len(set(digests)) == len(digests)
    assert digests == [digest(option) for option in options()]


def test_a_stamp_keeps_any_path_and_is_lost_when_the_file_is_cut(tmp_path):
    path = tmp_path / "result.fits"
    fits.writeto(path, np.ones((4, 4)))
    assert read_stamp(path) is None
    stamp = Stamp(tmp_path / ("Ångström's scan & " * 12 + ".fits"), digest(1))
    append_stamp(path, stamp)
    assert read_stamp(path) == stamp
    with fits.open(path) as hdus:
        hdus.verify("exception")
    path.write_bytes(path.read_bytes()[:-2880])
    assert read_stamp(path) is None
