"""Types, values, operations and graphs."""
