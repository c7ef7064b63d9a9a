"""Ordering calls, laying out memory, and the native loop that runs them."""
