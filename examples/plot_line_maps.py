"""
Line depth, width and velocity
==============================

Fit H-alpha in every pixel of a FISS scan of a sunspot, and measure it without a model too.
"""

import astropy.units as u
import matplotlib.pyplot as plt
from astropy.coordinates import SkyCoord

import sunkit_fibril as sf

cube = sf.data.fiss_scan()
quiet_sun = SkyCoord([125, 130] * u.arcsec, [-338, -334] * u.arcsec, frame="helioprojective")
fit = sf.fit_line(cube, quiet_sun=quiet_sun)
print(fit)
fit.plot()

# %%
# The redshifted fibrils east of the spot are the inverse Evershed flow. Here is the spectrum of one of them.
# The default window ends before the blend at 6564.2 Å.

fit.plot_spectrum(SkyCoord(141 * u.arcsec, -323 * u.arcsec, frame=fit.velocity.coordinate_frame))

# %%
# The fit is weighted towards the wings. The core forms higher, so its velocity shows more of the waves in the umbra.

sf.measure_line(cube, quiet_sun=quiet_sun).plot()
plt.show()
