"""
From Fido to fibrils on the full disk
=====================================

Fetch a GONG H-alpha image, trace the whole disk, and measure the fibrils on the solar surface.

So that this page builds offline, it uses a simulated Sun in a GONG file. For the real one, set ``path`` like this:

.. code-block:: python

   from sunpy.net import Fido
   from sunkit_fibril.net import search_nearest

   (path,) = Fido.fetch(search_nearest("2024-02-16 18:30", archive="GONG"))  # or archive="KSO"
"""

import tempfile

import astropy.units as u
import matplotlib.pyplot as plt

import sunkit_fibril as sf

with tempfile.TemporaryDirectory() as folder:
    path = sf.data.simulate_gong_file(f"{folder}/20200606180000Bh.fits.fz")
    smap = sf.read_map(path)

# %%
# ``read_map`` has repaired the header, so the limb is known. Limb darkening is removed, and the sky is left out.

tracing = sf.trace_fibrils(smap)
catalog = tracing.catalog

fig = plt.figure(figsize=(6.5, 6))
ax = fig.add_subplot(projection=smap)
smap.plot(axes=ax, title="Simulated Sun, and the fibrils found")
smap.draw_limb(axes=ax)
ax.plot_coord(catalog["position"], ".", color="tab:red", markersize=2)

# %%
# With real pointing, the catalog also has lengths and angles on the surface, free of foreshortening.

catalog.sort("surface_length", reverse=True)
print(catalog["label", "length", "surface_length", "orientation", "surface_orientation"][:5])

# %%
# Results are Maps, so they cut like any other. Here is the region round the longest fibril.

center = catalog["position"][0]
corner = center.spherical_offsets_by(-120 * u.arcsec, -120 * u.arcsec)
image, orientation = (
    each.submap(corner, width=240 * u.arcsec, height=240 * u.arcsec) for each in (smap, tracing.orientation)
)

fig = plt.figure(figsize=(7, 6))
ax = fig.add_subplot(projection=image)
image.plot(axes=ax)
fig.colorbar(orientation.plot(axes=ax, title="Fibril orientation"), label="deg from solar west")
plt.show()
