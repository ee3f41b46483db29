"""The direction of the fibrils at every pixel, from the texture of an image."""
