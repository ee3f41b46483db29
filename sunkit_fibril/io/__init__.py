"""Files and arrays to Maps and cubes, header repairs, and result files."""
