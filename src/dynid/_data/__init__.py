"""Measurements: holding, reading and writing them."""
