"""The model families: each chooses its sizes and starts, and hands them to the solvers."""
