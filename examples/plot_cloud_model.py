"""
The cloud model
===============

Measure the optical depth, source function, Doppler width and velocity of the fibrils around a sunspot.
In a colour picture of this FISS scan, redshifted fibrils are blue, because they absorb the red wing.
"""

import astropy.units as u
import matplotlib.pyplot as plt
from astropy.coordinates import SkyCoord

import sunkit_fibril as sf

cube = sf.data.fiss_scan()
sf.quick_look(cube).plot()

# %%
# The background is estimated from the surrounding pixels. Pixels that are not darker than it are left empty.

cloud = sf.fit_cloud(cube)
cloud.plot()

# %%
# This fibril carries the inverse Evershed flow, so it absorbs the red side of the background profile.

cloud.plot_spectrum(SkyCoord(141 * u.arcsec, -323 * u.arcsec, frame=cloud.velocity.coordinate_frame))
plt.show()
