"""Plots and colour maps."""
