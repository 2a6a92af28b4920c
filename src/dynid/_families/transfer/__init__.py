"""Transfer functions with dead time, and process models."""
