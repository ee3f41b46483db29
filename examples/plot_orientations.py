"""
Orientations of fibrils
=======================

Map the angles of fibrils on the sky, and compare our curve fit with that of the FibrilNet paper.
"""

import matplotlib.pyplot as plt

import sunkit_fibril as sf
from sunkit_fibril.visualization.tracing import plot_angle_comparison, plot_orientation

image = sf.data.gst_image()
tracing = sf.trace_fibrils(image)

# %%
# Angles run counter-clockwise from solar west. A fibril has no head or tail, so 0 and 180 degrees share a colour.

plot_orientation(tracing)

# %%
# The paper fits y as a polynomial in x, which goes wrong where a fibril runs north to south.

published = sf.trace_fibrils(image, orientation_fit="polynomial")
plot_angle_comparison(tracing.orientation, published.orientation, names=("Parametric fit", "Fit of y on x"))

plt.show()
