"""How long fibrils live, from tracks of which many are cut short."""

from sunkit_fibril._utils.warnings import warn
from sunkit_fibril.analysis.tracking.result import FibrilTracks
from sunkit_fibril.analysis.tracking.survival import Lifetimes, estimate_lifetimes


def lifetime_distribution(tracks: FibrilTracks, *, confidence_level: float = 0.95) -> Lifetimes:
    """
    Estimate how long fibrils live, with the Kaplan-Meier estimator.

    A lifetime is the time for which a fibril has more than half of its full contrast. Only fibrils whose
    birth was seen are used. One that outlasts the series or leaves the field counts as having lived at least that
    long. Compare series by class of length, on which lifetimes can depend. See :ref:`tracking-methods` for the details.

    Parameters
    ----------
    tracks : `FibrilTracks`
        From `track_fibrils`. You may select tracks by place or size first, but not by how long they last.
    confidence_level : float, optional
        The probability of the intervals. That of a median covers the error of the method in simulations, besides
        the error from the finite number of fibrils.

    Returns
    -------
    Lifetimes

    Warns
    -----
    ~sunkit_fibril.SunkitFibrilWarning
        If the cadence is too slow, the gaps too long, the series too short or the fibrils too few. The median is
        then NaN.

    Examples
    --------
    >>> import astropy.units as u
    >>> import sunkit_fibril as sf
    >>> maps = sf.data.simulate_sequence(frames=12, lifetime=80 * u.s, shape=(128, 128), layout="canopy").maps
    >>> lifetime_distribution(sf.analysis.track_fibrils(maps, method="threshold")).median.unit
    Unit("s")
    """
    if not isinstance(tracks, FibrilTracks):
        raise TypeError(f"tracks must be the result of track_fibrils, not {type(tracks).__name__}.")
    if not 0 < confidence_level < 1:
        raise ValueError(f"confidence_level is {confidence_level}; give a probability between 0 and 1.")
    lifetimes = estimate_lifetimes(tracks, confidence_level)
    if lifetimes.problem:
        warn(lifetimes.problem)
    return lifetimes
