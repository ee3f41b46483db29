"""Correct the pointing of an image, and hold a series or a scan still."""
