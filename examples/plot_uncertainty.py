"""
Reading the uncertainty maps
============================

See which parts of a tracing are sure, and what was nearly traced.
"""

import astropy.units as u
import matplotlib.pyplot as plt

import sunkit_fibril as sf

image = sf.data.gst_image().submap([280, 120] * u.pix, top_right=[499, 339] * u.pix)
tracing = sf.trace_fibrils(image)

# %%
# Aleatoric uncertainty comes from the image. It peaks at 0.25, where a fibril is as likely as not: at the ends of
# fibrils, and along valleys that were too faint to keep. Epistemic uncertainty comes from the model, and is smaller.

tracing.plot(uncertainties=True)

# %%
# The confidence is the probability that a whole fibril is real. A low threshold shows the doubtful ones too, which are
# mostly short and faint.

catalog = sf.trace_fibrils(image, threshold=0.1).catalog
_, axes = plt.subplots()
axes.scatter(catalog["contrast"], catalog["confidence"], s=5 * catalog["length"].value)
axes.axhline(0.5, color="gray", linestyle=":")
axes.set(xlabel="Contrast", ylabel="Confidence", title="Larger dots are longer fibrils")

plt.show()
