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
# Aleatoric uncertainty comes from the image. It peaks at 0.25, where a pixel is as likely to be on a centre line as
# not: at the ends and flanks of fibrils, and along ridges that were too faint to keep. Epistemic uncertainty comes from
# the model, and is much smaller.

tracing.plot()

# %%
# The catalog holds the means along each fibril. Faint fibrils are the least sure.

catalog = tracing.catalog
_, axes = plt.subplots()
axes.scatter(catalog["contrast"], catalog["aleatoric"], s=10 * catalog["length"].value)
axes.set(xlabel="Contrast", ylabel="Mean aleatoric uncertainty", title="Larger dots are longer fibrils")

plt.show()
