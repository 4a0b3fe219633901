"""The explorer's panels, and what they compute. Each gets its input and returns its output."""
