"""
The inverse Evershed flow
=========================

Gas flows in towards a sunspot along its superpenumbral fibrils, and falls at their inner ends. Seen from above, each
fibril should therefore be redshifted near the spot. This example looks for that in a FISS scan.
"""

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from astropy.coordinates import SkyCoord

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril.visualization.tracing import plot_fibrils

cube = sf.data.fiss_scan()
tracing = sf.trace_fibrils(cube[26])
velocity = sf.fit_line(cube).velocity
center = SkyCoord(133.3 * u.arcsec, -320.3 * u.arcsec, frame=tracing.image.coordinate_frame)

# %%
# The superpenumbra is made of the fibrils that point at the spot and begin near it.

tracing = analysis.order_outwards(tracing, center)
deviation = analysis.shear_by_fibril(analysis.radial_deviation(tracing, center), tracing)
radial = tracing[(deviation["absolute_shear"] < 30 * u.deg) & (tracing.catalog["inner_radius"] < 10 * u.arcsec)]

# %%
# Read the velocity along each of them, and average the profiles at each distance from the centre of the spot.
# Positive is a redshift. The zero of velocity is set by this small field itself, so only the fall of the curve
# with distance is meaningful.

stack = analysis.stack_profiles(radial, velocity, center, against="radius", step=1 * u.arcsec)
stack = stack[stack["fibrils"] >= 4]
radius, mean, error = (stack[name].value for name in ("radius", "mean", "error"))

figure = plt.figure(figsize=(10, 5.5))
sky = figure.add_axes((0.08, 0.1, 0.27, 0.82), projection=velocity)
plot_fibrils(radial, background=velocity, axes=sky, color="black")
sky.plot_coord(radial.catalog["start"], "o", color="black", markersize=3)
sky.plot_coord(center, "+", color="black")

axes = figure.add_axes((0.54, 0.1, 0.43, 0.82), xlabel="Distance from the spot [arcsec]", ylabel="Velocity [km/s]")
axes.plot(radius, stack["profiles"].value, color="0.8", linewidth=0.8)
axes.errorbar(radius, mean, error, fmt="o-", color="C3", label=f"Mean of {len(radial)} fibrils", zorder=3)
axes.axhline(0, color="black", linewidth=0.5)
axes.legend()
plt.show()

# %%
# Fibrils differ, so also compare each with itself: its first 2 arcsec against the rest.

along = analysis.stack_profiles(radial, velocity, center, step=2 * u.arcsec)["profiles"]
excess = along[0] - np.nanmean(along[1:], axis=0)
print(f"{np.sum(excess > 0)} of {len(excess)} are redder at the inner end. Mean excess: {np.nanmean(excess):.1f}.")
