"""Viewers for the notebook."""
