"""
A wave along a fibril
=====================

Measure a transverse wave whose amplitude is one pixel, on fibrils that also wander at random.
Its period is truly 200 s, and it runs along the fibril at 60 km/s.
"""

import astropy.units as u
import matplotlib.pyplot as plt
import numpy as np

import sunkit_fibril as sf
from sunkit_fibril import analysis
from sunkit_fibril.visualization.tracks import plot_motion, plot_time_distance

maps = sf.data.simulate_sequence(
    frames=30,
    period=200 * u.s,
    amplitude=0.1 * u.arcsec,
    phase_speed=60 * u.km / u.s,
    wander=0.015 * u.arcsec,
    drift=0 * u.arcsec / u.s,
    lifetime=np.inf * u.s,
    layout="separate",
    shape=(160, 160),
).maps
tracks = analysis.track_fibrils(maps)

# %%
# Only one fibril carries a wave. The wandering of the others should not pass for one.

waves = analysis.fit_oscillations(tracks)
print(waves["track", "sightings", "false_alarm", "significant"])

track = waves["track"][np.nanargmin(waves["false_alarm"])]
wave = analysis.fit_oscillation(tracks, track)
print(f"Period {wave.period:.1f} ± {wave.period_error:.1f}")
print(f"Velocity amplitude {wave.velocity_amplitude:.1f} ± {wave.velocity_amplitude_error:.1f}")
print(f"Phase speed {abs(wave.phase_speed):.0f} ± {wave.phase_speed_error:.0f}")

# %%
# The cut on the left crosses the middle of the fibril. On the right is its position in three of the nine slits along
# it: each crest reaches one end later than the other.

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
plot_time_distance(analysis.time_distance(tracks, maps, track, length=1.2 * u.arcsec), axes=left)
plot_motion(tracks, track, oscillation=wave, axes=left)

history = tracks.history(track)
seconds = (history["time"] - history["time"][0]).sec
for slit in (1, 4, 7):
    position, error = (history[name][:, slit].to_value(u.arcsec) for name in ("slit_displacement", "slit_error"))
    right.errorbar(seconds, position, error, marker=".", label=f"Slit {slit}")
right.set(xlabel="Time [s]", ylabel="Transverse displacement [arcsec]")
right.legend()
plt.show()
