"""Association, smoothing and shot boundaries over time, independent of any network."""
