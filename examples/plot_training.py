"""
Training on your own images
===========================

Fine-tune the shipped model on labelled images. Simulated ones stand in for yours here, and the run is far shorter than
a real one, which would take some hundreds of steps.
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

import sunkit_fibril as sf
from sunkit_fibril.visualization.tracing import plot_fibrils

scenes = [sf.data.simulate_fibrils(noise=0.04, rng=seed) for seed in range(5)]
images, labels = [scene.image for scene in scenes], [scene.labels.data > 0 for scene in scenes]
# For your own files: images, labels = sf.read_training_folder("my_images")

# %%
# One image is held out, and scored as training goes on. If the run is interrupted, the same call resumes it.

with tempfile.TemporaryDirectory() as folder:
    report = sf.train(images, labels, output=Path(folder, "model.safetensors"), start="shipped", steps=10)
    tracing = sf.trace_fibrils(images[report.held_out[0]], model=report.model)

report.history.pprint()
plot_fibrils(tracing)

plt.show()
