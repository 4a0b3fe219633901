"""Arrays in NPY, NPZ and PT files."""
