"""3MF, the zipped XML of 3D printing."""
