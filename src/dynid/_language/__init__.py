"""The text in which users write equations and terms. It is parsed and walked, never executed."""
