"""The sections of the explorer's side bar. Each owns its controls and text, and returns its layers."""
