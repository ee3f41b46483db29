"""Measure the speed and accuracy figures that the documentation shows."""
