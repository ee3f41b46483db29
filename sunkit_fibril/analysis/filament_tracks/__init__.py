"""Follow filaments over hours and days."""
