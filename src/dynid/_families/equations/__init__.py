"""Fitting the parameters, starts and unknown terms of equations that are given as text."""
