"""The base class of the viewers, and the widgets that put them on a page."""
