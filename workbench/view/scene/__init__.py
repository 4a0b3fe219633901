"""From structures and a state to layers of plain arrays."""
