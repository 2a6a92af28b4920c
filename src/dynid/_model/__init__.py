"""A fitted model in the user's units: running it, scoring it and saving it."""
