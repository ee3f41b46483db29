"""
The inverse Evershed flow
=========================

Gas flows in towards a sunspot along its superpenumbral fibrils, and falls at their inner ends. This example measures
that flow in a FISS scan. It runs in a few channels, so a mean over all fibrils would hide it.
"""

import astropy.units as u
import matplotlib.pyplot as plt
from astropy.coordinates import SkyCoord
from matplotlib.colors import CenteredNorm

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril.visualization.tracing import plot_fibrils

# %%
# A fibril that flows away from us is dark in the red wing, so trace the whole scan and not only the core.

cube = sf.data.fiss_scan()
tracing = sf.trace_scan(cube)
center = SkyCoord(133.3 * u.arcsec, -320.3 * u.arcsec, frame=tracing.image.coordinate_frame)

# %%
# The superpenumbra is made of the fibrils that point at the spot. The channels are those with a clear redshift.

tracing = analysis.order_outwards(tracing, center)
deviation = analysis.shear_by_fibril(analysis.radial_deviation(tracing, center), tracing)
radial = tracing[(deviation["absolute_shear"] < 40 * u.deg) & (tracing.catalog["inner_radius"] < 10 * u.arcsec)]
channels = radial[radial.catalog["velocity"] > 2 * radial.catalog["velocity_error"]]
print(channels.catalog["label", "inner_radius", "velocity", "velocity_error"])

# %%
# The cloud model gives the velocity of the fibril itself at each point. A Gaussian fit mixes the fibril with the
# chromosphere at rest behind it, and finds a much slower flow.

cloud, gaussian = sf.fit_cloud(cube).velocity, sf.fit_line(cube).velocity

figure = plt.figure(figsize=(10, 5.5))
sky = figure.add_axes((0.08, 0.1, 0.3, 0.82), projection=cloud)
colours = {"label": "Velocity", "cmap": "coolwarm", "norm": CenteredNorm()}
plot_fibrils(radial, radial.catalog["velocity"], background=sf.quick_look(cube).red_wing, axes=sky, **colours)
sky.plot_coord(center, "+", color="white")

axes = figure.add_axes((0.56, 0.1, 0.41, 0.82), xlabel="Distance from the spot [arcsec]", ylabel="Velocity [km/s]")
for velocity, name, colour in ((cloud, "Cloud model", "C3"), (gaussian, "Gaussian fit", "0.5")):
    stack = analysis.stack_profiles(channels, velocity, center, against="radius", step=0.5 * u.arcsec)
    stack = stack[stack["fibrils"] >= 3]
    axes.plot(stack["radius"].value, stack["profiles"].value, color=colour, linewidth=0.6, alpha=0.5)
    axes.plot(stack["radius"].value, stack["mean"].value, "o-", color=colour, label=name)
axes.axhline(0, color="black", linewidth=0.5)
axes.legend(title=f"Mean of {len(channels)} channels")
plt.show()
