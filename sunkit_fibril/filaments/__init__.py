"""Filaments on the disk: their outlines, spines and chirality."""
