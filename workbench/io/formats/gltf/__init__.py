"""glTF and its binary form, GLB."""
