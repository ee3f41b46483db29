"""The making of the shipped filament weights."""
