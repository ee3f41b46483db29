"""
Classes of spectra around a sunspot
===================================

Sort an H-alpha scan from GST/FISS into 16 classes with a self-organizing map, and see what they stand for.
"""

import matplotlib.pyplot as plt

import sunkit_fibril as sf

cube = sf.data.fiss_scan()
segmentation = sf.segment_spectra(cube, shape=(4, 4))
segmentation.plot()

# %%
# Neighbours on the lattice are alike. The spot fills the upper right corner, from the umbra (4) outwards. Dark
# superpenumbral fibrils lie at the upper left (1 and 2), those with strong downflows are class 12, and plage is 16.

segmentation.plot_masks()

# %%
# The mean profile of each class, with its scatter. The dashed line is the mean of the whole scan.

segmentation.plot_profiles()

# %%
# With a fit of the line, each class gets its line depth, width and velocity.

table = segmentation.summary(sf.fit_line(cube))
table["label", "area", "depth", "width", "velocity", "velocity_scatter"].pprint_all()

# %%
# Outline the features over the line core.

core = sf.measure_line(cube).core_intensity
segmentation.plot_contours(core, {"Umbra": [3, 4], "Plage": 16, "Dark fibrils": [1, 2], "Redshifted fibrils": 12})

# %%
# A later scan gets the same classes, even through thin cloud.

later = segmentation.som.predict(cube * 0.8)
print(f"Brightness {later.brightness:.2f}; {(later.labels.data == segmentation.labels.data).mean():.1%} of labels kept")

plt.show()
