"""Filtering, smoothing, prediction and starts, for any dynamics."""
