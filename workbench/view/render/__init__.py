"""From a scene to what a reader gets: buffers for the page, HTML, plotly figures, a PNG or a file."""
