"""Maps and cubes to plain arrays with their geometry, and back."""
