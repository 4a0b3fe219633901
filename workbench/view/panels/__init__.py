"""The sections of the explorer's side bar. Each makes its controls, keeps its text, and says what to draw."""
