"""
Following fibrils in time
=========================

Link the fibrils of a simulated sequence, find the one that sways, and measure its period.
It is truly 150 s, with an amplitude of 0.15 arcsec, which is less than the jitter of the pointing.
"""

import matplotlib.pyplot as plt

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril.visualization.tracks import plot_motion, plot_time_distance

maps = sf.data.simulate_sequence(frames=24, shape=(224, 224)).maps

tracks = analysis.track_fibrils(maps)
tracks.plot()

# %%
# Of the long-lived fibrils, take the one that departs most from a steady drift.

lasting = tracks.catalog[tracks.catalog["sightings"] >= 18]
track = lasting["track"][lasting["transverse_rms"].argmax()]

wave = analysis.fit_oscillation(tracks, track)
print(f"Period {wave.period:.1f} ± {wave.period_error:.1f}, amplitude {wave.amplitude:.2f}")

# %%
# The slit of a time-distance cut follows the solar rotation and the pointing, so only the fibril moves.

cut = analysis.time_distance(tracks, maps, track)
figure = plot_time_distance(cut)
plot_motion(tracks, track, oscillation=wave, axes=figure.axes[0])
plt.show()
