"""The edits behind `repair`. They change indices only, and `assembly` then gathers the positions and data."""
