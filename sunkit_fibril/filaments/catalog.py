"""The catalog of filaments, in our columns and in those of the Heliophysics Event Knowledgebase (HEK)."""

import astropy.units as u
import numpy as np
from astropy.table import QTable
from numpy.typing import NDArray
from skimage.measure import approximate_polygon
from sunpy.coordinates import HeliographicCarrington, HeliographicStonyhurst

from sunkit_fibril import __version__
from sunkit_fibril._world.disk.surface import surface_steps
from sunkit_fibril._world.grid import SkyGrid
from sunkit_fibril.fibrils.result import FibrilTracing
from sunkit_fibril.io.result_table import ResultTable

# A hand is named if its probability reaches this.
_CALLED = 0.8
_HEK_CHIRALITY = {"sinistral": -1, "unknown": 0, "dextral": 1}


def make_catalog(
    labels: NDArray[np.int32], contrast: NDArray[np.float32], spines: FibrilTracing, dextral: NDArray[np.float64]
) -> QTable:
    """Measure the filaments, whose labels count from 1. What needs a pointing is NaN without one."""
    grid, count, pixels = spines.grid, len(spines), np.flatnonzero(labels)
    (y, x), owners = np.unravel_index(pixels, labels.shape), labels.flat[pixels] - 1
    sizes = np.bincount(owners, minlength=count)

    def mean(values: NDArray[np.number]) -> NDArray[np.float64]:
        return np.bincount(owners, values, count) / sizes

    (west_x, north_x), (west_y, north_y) = surface_steps(grid, x, y, 1, 0), surface_steps(grid, x, y, 0, 1)
    # The steps on the surface from each filament's centre to its pixels, as west + i north.
    offsets = sum(
        (mean(west) + 1j * mean(north))[owners] * (axis - mean(axis)[owners])
        for west, north, axis in ((west_x, north_x, x), (west_y, north_y, y))
    )
    position = grid.pixel_to_world(mean(x), mean(y))
    latitude = longitude = carrington = np.full(count, np.nan) * u.deg
    length = np.full(count, np.nan) * u.Mm
    if grid.has_pointing and count:
        place = position.transform_to(HeliographicStonyhurst)
        latitude, longitude = u.Quantity(place.lat), u.Quantity(place.lon)
        carrington = u.Quantity(position.transform_to(HeliographicCarrington).lon)
        length = spines.catalog["surface_length"]
    probability = np.maximum(dextral, 1 - dextral)
    return QTable(
        {
            "label": spines.catalog["label"],
            "position": position,
            "latitude": latitude,
            "longitude": longitude,
            "carrington_longitude": carrington,
            "area": sizes * mean(np.abs(west_x * north_y - west_y * north_x)) * u.Mm**2,
            "length": length,
            "length_error": length * spines.catalog["length_error"] / spines.catalog["length"],
            "tilt": np.degrees(np.arctan2(mean(np.imag(offsets**2)), mean(np.real(offsets**2)))) / 2 * u.deg,
            "sky_area": sizes * (grid.pixel_size * u.arcsec) ** 2,
            "contrast": -mean(contrast.flat[pixels]) * u.one,
            "confidence": spines.catalog["confidence"],
            "chirality": np.where(probability < _CALLED, "unknown", np.where(dextral > 0.5, "dextral", "sinistral")),
            "chirality_probability": probability * u.one,
            "cut_by_edge": spines.catalog["cut_by_edge"],
        }
    )


def hek_table(catalog: QTable, spines: FibrilTracing, outlines: list[NDArray[np.complex128]]) -> QTable:
    """Return the catalog under HEK's names. ``outlines`` holds one closed line in pixels for each row."""
    grid, count = spines.grid, len(catalog)
    if not grid.has_pointing:
        raise ValueError("HEK's columns need a date and a pointing. Give them with read_map or make_map.")
    skeletons = [np.dot(np.transpose(grid.world_to_pixel(spines.curve(label))), [1, 1j]) for label in catalog["label"]]
    shared = {"event_type": "FI", "event_starttime": grid.date, "event_endtime": grid.date}
    shared |= {"frm_name": "sunkit_fibril", "frm_versionnumber": __version__, "obs_observatory": grid.site}
    shared |= {"event_coordsys": "UTC-HPC-TOPO", "event_coordunit": "arcsec", "area_unit": "km2", "fi_lengthunit": "cm"}
    west, north = catalog["position"].Tx.arcsec, catalog["position"].Ty.arcsec
    return ResultTable(
        {name: np.full(count, value) for name, value in shared.items()}
        | {
            "frm_specificid": np.array(catalog["label"]),
            "event_probability": catalog["confidence"].value,
            **{"event_coord1": west, "event_coord2": north, "hpc_x": west, "hpc_y": north},
            **{"hgs_x": catalog["longitude"].value, "hgs_y": catalog["latitude"].value},
            **{"hgc_x": catalog["carrington_longitude"].value, "hgc_y": catalog["latitude"].value},
            "area_raw": catalog["sky_area"].value * (1000 * grid.megametres_per_arcsec) ** 2,
            "area_atdiskcenter": catalog["area"].to_value(u.km**2),
            "fi_length": catalog["length"].to_value(u.cm),
            "fi_tilt": catalog["tilt"].value,
            "fi_chirality": np.array([_HEK_CHIRALITY[hand] for hand in catalog["chirality"]], int),
            "hpc_boundcc": np.array([f"POLYGON(({_chain_code(line, grid)}))" for line in outlines], str),
            "skel_chaincode": np.array([f"LINESTRING({_chain_code(line, grid)})" for line in skeletons], str),
        }
    )


def _chain_code(pixels: NDArray[np.complex128], grid: SkyGrid) -> str:
    corners = grid.to_sky(*approximate_polygon(np.c_[pixels.real, pixels.imag], 0.5).T)
    return ",".join(f"{corner.real:.1f} {corner.imag:.1f}" for corner in corners)
