from datetime import datetime, timedelta

import numpy as np
import pytest
import sunpy.map
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import sunkit_fibril as sf
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril._world.headers import repair_header


@pytest.mark.parametrize(
    "header",
    [
        {"DATE-OBS": "2020-09-01T10:00:00Z"},
        {"DATE_OBS": "2020-09-01 10:00:00"},
        {"DATE-OBS": "2020-09-01", "DATE_OBS": "2020-09-01T10:00:00"},
        {"DATE-OBS": "", "DATE-BEG": "2020-09-01T10:00:00.000000"},
        {"DATE-OBS": "2020-09-01", "DATE-BEG": "2020-09-01T10:00:00"},
        {"DATE-OBS": "2020-09-01T12:00:00+02:00"},
        {"DATE-OBS": "2020.09.01_10:00:37_TAI"},
        {"DATE-OBS": "2020-09-01T10:00:37", "TIMESYS": "TAI"},
        {"DATE-OBS": "2020-09-01", "TIME-OBS": "10:01:09.184", "TIMESYS": "TT"},
        {"DATE-OBS": "2020-09-01T00:00:00.000", "TIME-OBS": "10:00:00"},
        {"DATE-OBS": "2020-09-01T10:00:00", "TIME-OBS": "12:00:00"},
        {"DATE-OBS": 20200901, "TIME-OBS": 100000},
        {"DATE-OBS": "2020-09-01", "UT": 10.0},
        {"DATE-OBS": "2020-09-01", "MJD-OBS": 59093 + 10 / 24},
        {"MJD-OBS": 59093 + 10 / 24},
        {"JD": 2459093.5 + 10 / 24},
        {"DATE-OBS": "2020-09-01", "JD_UTC": 2459093.5 + 10 / 24},
        {"DATE-OBS": "2020-09-01T10:00:00.0000000Z[UTC]"},
        {"DATE-OBS": "2020-09-01T12:00+02:00[Europe/Paris]"},
        {"DATE-OBS": "2020-09-01", "TIME": "10:00:00"},
        {"DATE-BEG": "2020-09-01", "UT_TIME": "10:00:00", "TIME": 0.5},
        {"T_OBS": "2020.09.01_10:00:37_TAI"},
        {"JD": 2459094, "UT": "10:00:00"},
        {"JD": 2459093.5, "UT": "10:00:00"},
        {"DATE-OBS": "2020-09-01", "EXPSTART": "10:00:00"},
        {"DATE-OBS": "2020-09-01T10:00:00", "TIMESYS": "UTC (TBR)"},
        {"DATE-OBS": "2020-09-01T10:00:00", "T_OBS": "MISSING"},
    ],
)
def test_spellings_of_a_date(header):
    repaired = repair_header(header)
    assert repaired["DATE-OBS"] == "2020-09-01T10:00:00.000"
    assert repair_header(repaired) == repaired


@given(
    st.datetimes(datetime(1975, 1, 1), datetime(2025, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y.%m.%d", "%d-%b-%Y", "%b %d %Y", "%d %B %Y", "%Y-%b-%d"]),
    st.sampled_from(["", "Z", " UT", " UTC", " GMT", "+00:00"]),
)
def test_any_day_with_any_clock(moment, day, zone):
    moment -= timedelta(microseconds=moment.microsecond % 1000)
    day, clock = moment.strftime(day), moment.strftime("%H:%M:%S.%f") + zone
    headers = [{"DATE-OBS": day, key: clock} for key in ("TIME-OBS", "TIME_OBS", "UT")]
    for header in [*headers, *({"DATE-OBS": day + joint + clock} for joint in " T_")]:
        assert repair_header(header)["DATE-OBS"] == moment.isoformat(timespec="milliseconds")


@pytest.mark.parametrize(
    ("stated", "date"),
    [
        ("13/07/98", "1998-07-13T00:00:00.000"),
        ("05/07/68", "1968-07-05T00:00:00.000"),
        ("07/13/2017", "2017-07-13T00:00:00.000"),
        ("13.07.2017 20:15", "2017-07-13T20:15:00.000"),
        ("13-JUL-17", "2017-07-13T00:00:00.000"),
        ("20170705T201558", "2017-07-05T20:15:58.000"),
        ("20170705T201558.25", "2017-07-05T20:15:58.250"),
        ("20170705_201558", "2017-07-05T20:15:58.000"),
        ("20170705_2015", "2017-07-05T20:15:00.000"),
        ("2016-12-31T23:59:60.5", "2016-12-31T23:59:59.999"),
    ],
)
def test_old_and_odd_dates(stated, date):
    assert repair_header({"DATE-OBS": stated})["DATE-OBS"] == date


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"DATE-OBS": "05/07/2017"}, "ambiguous.*2017-05-07 or 2017-07-05"),
        ({"DATE-OBS": "13/07/17"}, "ambiguous"),
        ({"DATE-OBS": "2017-07-13", "TIME": 72958.0}, "TIME = '72958.0'.*unknown meaning"),
        ({"DATE-OBS": "2017-07-13", "TIME": 72958}, "TIME = '72958'.*unknown meaning"),
        ({"DATE-OBS": "2017-13-07"}, "cannot be read"),
        ({"DATE-OBS": "July 2017"}, "cannot be read"),
        ({"TIMESYS": "JST"}, "unknown time system"),
        ({"TIMESYS": "UTC+8"}, "unknown time system"),
        ({"DATE-OBS": "20:15:58"}, "cannot be read"),
        ({"DATE-OBS": "2017-07-13 12:15:58 PST"}, "cannot be read"),
        ({"DATE-OBS": "2017-07-13 22:15:58 UTC+2"}, "cannot be read"),
        ({"DATE-OBS": "2017-07-13T20-15-05"}, "cannot be read"),
        ({"DATE-OBS": "2017-07-13", "TIME-OBS": "25:61"}, "TIME-OBS = '25:61' cannot be read"),
    ],
)
def test_a_doubtful_date_is_named(fault, cause, cards, tmp_path):
    fits.writeto(tmp_path / "a.fits", np.ones((4, 4)), fits.Header(cards | fault))
    with pytest.raises(ValueError, match=rf"a\.fits.*DATE-OBS.*{cause}.*date="):
        sf.read_map(tmp_path / "a.fits")
    grid = SkyGrid.from_map(sf.read_map(tmp_path / "a.fits", date="2017-07-13 20:15"))
    assert (grid.date, grid.has_pointing) == ("2017-07-13T20:15:00.000", True)


@pytest.mark.parametrize(
    ("header", "date"),
    [
        ({"DATE-OBS": "unknown", "CRVAL1": 0}, None),
        ({"DATE-OBS": "05/07/2017"}, None),
        ({"DATE-OBS": "05/07/2017", "MJD-OBS": 57939.5, "CRVAL1": 0}, "2017-07-05T12:00:00.000"),
    ],
)
def test_a_date_that_nothing_depends_on_gets_a_warning(header, date):
    with pytest.warns(sf.SunkitFibrilWarning, match=header["DATE-OBS"]):
        assert repair_header(header).get("DATE-OBS") == date


@pytest.mark.parametrize("source", [{"INSTRUME": "MDI"}, {"INSTRUME": "AIA_3"}, {"INSTRUME": "EIT"}])
def test_an_instrument_that_sunpy_knows_never_gets_the_date_of_the_clock(source, cards, tmp_path):
    cards |= {"WAVELNTH": 304, "WAVEUNIT": "angstrom"}
    cards |= source | {"DATE-OBS": "28-Jul-2009", "TIME-OBS": "23:01:00", "RSUN_OBS": 945.0, "SOLAR_R": 1890.0}
    fits.writeto(path := tmp_path / "a.fits", np.ones((4, 4)), fits.Header(cards))
    assert sf.read_map(path).date.isot == "2009-07-28T23:01:00.000"
    assert SkyGrid.from_map(sunpy.map.Map(path)).date == "2009-07-28T23:01:00.000"
    fits.delval(path, "DATE-OBS")
    assert not any(SkyGrid.from_map(read(path)).has_date for read in (sf.read_map, sunpy.map.Map))
