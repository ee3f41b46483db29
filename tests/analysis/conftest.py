import astropy.units as u
import numpy as np
import pytest
from astropy.table import QTable

import sunkit_fibril as sf
from sunkit_fibril._utils.angles import doubled, undoubled


@pytest.fixture(scope="session")
def true_tracing():
    """Make the tracing that a perfect tracer would, so that no test depends on the network."""

    def make(scene, *, backwards=False, pointing=True):
        points = scene.points["label", "x", "y", "distance", "orientation"][::2]
        labels, first, counts = np.unique(points["label"], return_index=True, return_counts=True)
        points["distance"] -= np.repeat(points["distance"][first], counts)
        points["orientation_error"] = np.ones(len(points)) * u.deg
        catalog = QTable(
            {
                "label": labels,
                "length": points["distance"][first + counts - 1],
                "width": np.full(len(labels), 0.45) * u.arcsec,
                "orientation": undoubled(np.add.reduceat(doubled(points["orientation"].value), first)) * u.deg,
                "cut_by_edge": np.zeros(len(labels), bool),
            }
        )
        if backwards:
            points = points[np.lexsort([-points["distance"].value, points["label"]])]
            points["distance"] = np.repeat(catalog["length"], counts) - points["distance"]
        if pointing:
            image, lines, angles = scene.image, scene.labels, scene.orientation
        else:
            # Tracking, which reads only the image, is twice as quick without the solar rotation.
            image = lines = angles = sf.make_map(scene.image.data, scale=scene.image.scale[0], date=scene.image.date)
        maps = dict.fromkeys(["mask", "labels", "probability", "aleatoric", "epistemic"], lines)
        maps |= dict.fromkeys(["orientation", "orientation_error"], angles)
        return sf.FibrilTracing(**maps, image=image, catalog=catalog, points=points)

    return make


@pytest.fixture(scope="session")
def scene():
    return sf.data.simulate_fibrils(shape=(160, 160), shear=25 * u.deg)


@pytest.fixture(scope="session")
def tracing(scene, true_tracing):
    return true_tracing(scene)


@pytest.fixture(scope="session")
def no_fibrils(true_tracing):
    return true_tracing(sf.data.simulate_fibrils(shape=(160, 160), count=0))
