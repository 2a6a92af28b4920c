"""Discovering short equations: choosing terms from a library, with the hidden states that they need."""
