"""
A week of filaments
===================

Fetch a GONG image a day, find the filaments in each, and make a table of their days on the disk.

So that this page builds offline, it simulates the week. For the real one, set ``frames`` like this:

.. code-block:: python

   from sunpy.net import Fido, attrs as a
   import sunkit_fibril.net

   frames = []
   for day in range(10, 17):
       found = Fido.search(a.Time(f"2024-02-{day} 18:30", f"2024-02-{day} 18:31"), a.Instrument("GONG-Halpha"))
       frames.append(sf.sharpest_disk([sf.read_map(path) for path in Fido.fetch(found)]))
"""

import astropy.units as u
import matplotlib.pyplot as plt

import sunkit_fibril as sf

# The sixth filament is left out from the fifth day on, as if it had erupted.
frames = [sf.data.simulate_filaments(count=6 if day < 4 else 5, elapsed=day * u.day).image for day in range(7)]
results = [sf.find_filaments(frame) for frame in frames]

# %%
# Each filament has an outline, a spine and, where the image tells, a chirality. The sunspots are left out.

results[2].plot()
print(results[2].catalog["label", "latitude", "longitude", "length", "chirality"])

# %%
# Tracks follow the filaments through the solar rotation. The week's table has a row for each.

tracks = sf.analysis.track_filaments(results)
print(tracks.catalog["track", "first_seen", "last_seen", "latitude", "length", "chirality"])

# %%
# One filament disappeared between two frames. Those that only passed the west limb are not listed.

print(tracks.events["kind", "track", "after", "before"])
tracks.plot()
plt.show()
