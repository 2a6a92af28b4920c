"""The model interface, the forms that implement it, and the input stage before it."""
