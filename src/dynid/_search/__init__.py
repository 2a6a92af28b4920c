"""From a record to the best model: holding rows out, comparing families, refitting."""
