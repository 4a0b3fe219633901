"""A scene as pixels, without a browser: a z-buffer renderer in NumPy, and the text drawn around it."""
