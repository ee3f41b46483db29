"""
Magnetic shear from a magnetogram
=================================

How far do fibrils turn away from the potential field? The fibrils of this simulated sunspot are twisted by
25 degrees, and its magnetogram has coarser pixels and is upside down, as HMI's are.
"""

import astropy.units as u
import matplotlib.pyplot as plt

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril.visualization.analysis import plot_dense_orientation, plot_field, plot_rose, plot_shear

scene = sf.data.simulate_fibrils(shape=(400, 400), shear=25 * u.deg)
*_, magnetogram = scene.observe(scale=-0.5 * u.arcsec / u.pix, shape=(120, 120)).magnetic_field()

tracing = sf.trace_fibrils(scene.image)

# %%
# With a vector magnetogram, you would use its own west and north components here.

b_west, b_north = analysis.potential_field(magnetogram)
plot_field(b_west, b_north, magnetogram)

# %%
# Shear is positive where a fibril lies counter-clockwise from the field.

shear = sf.shear_angle(tracing.orientation, b_west, b_north)
error = analysis.shear_error(tracing.orientation_error, b_west, b_north)
plot_shear(shear, image=scene.image)

analysis.shear_by_region(shear, error=error)

# %%
# The same, fibril by fibril.

analysis.shear_by_fibril(shear, tracing, error=error)[:5]

# %%
# An extrapolation of the field needs a direction at every pixel, and a weight for it.

dense, confidence = analysis.dense_orientation(tracing.orientation, error=tracing.orientation_error)
plot_dense_orientation(dense, confidence)

# %%
# Round a sunspot, fibrils point every way.

plot_rose(tracing)
plt.show()
