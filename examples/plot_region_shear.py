"""
The shear of a whole active region
==================================

Go from H-alpha frames and a line-of-sight magnetogram to the direction field, the potential field and the shear.

So that this page builds offline, it simulates a region with pixels like GONG's, whose fibrils are turned by 20 degrees
from the potential field. For real data, open the files instead:

.. code-block:: python

   frames = [sf.read_map(path) for path in gong_files]
   magnetogram = sunpy.map.Map(hmi_file).submap(corner, width=400 * u.arcsec, height=400 * u.arcsec)

Give ``orientation_field`` the whole disks, and ``potential_field`` a cut-out that holds the whole region.
"""

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril.visualization import analysis as plots

scale, rng = 1.05 * u.arcsec / u.pix, np.random.default_rng(0)
scene = sf.data.simulate_fibrils(
    shape=(300, 300),
    scale=scale,
    width=4 * u.arcsec,
    seeing=2 * u.arcsec,
    contrast=0.06,
    shear=20 * u.deg,
    texture=0.02,
)

# The network is magnetic, and bright in H-alpha. The mottles and the noise are new in every frame.
network = ndimage.gaussian_filter(rng.normal(size=(300, 300)), 2) ** 3
network /= network.std()
place = {"scale": scale, "center": scene.image.center}
magnetogram = sf.make_map(scene.magnetic_field()[2].quantity + 60 * network * u.G, **place)
frames = []
for _ in range(6):
    mottles = ndimage.gaussian_filter(rng.normal(0, 0.06, network.shape), 1.2)
    frame = sf.make_map(scene.image.data + 0.06 * np.tanh(abs(network)) + mottles, rotation=3 * u.deg, **place)
    frames.append(frame.shift_reference_coord(25 * u.arcsec, -10 * u.arcsec))

# %%
# The direction field adds up the evidence of all frames. It is drawn only where the direction is beyond chance.

field = sf.orientation_field(frames)
field.plot()

# %%
# The pointing and the roll of the frames are wrong. We match the first frame to the magnetogram, and pass the corrected
# pointing on to the field.

aligned = sf.coalign(field.image, magnetogram)
print({key: round(aligned.meta[key], 2) for key in ("coal_dx", "coal_dy", "coal_rol")})
field = sf.copy_pointing(field, aligned)

# %%
# The shear is the angle from the potential field, at the height of the chromosphere, to the fibrils.

potential = analysis.potential_field(magnetogram, height=2 * u.Mm)
shear = sf.shear_angle(field, *potential)

fig = plt.figure(figsize=(12, 5))
fig.subplots_adjust(wspace=0.5)
plots.plot_field(*potential, magnetogram, axes=fig.add_subplot(121, projection=magnetogram))
plots.plot_shear(shear, image=field.image, axes=fig.add_subplot(122, projection=shear))
print(analysis.shear_by_region(shear))
plt.show()
