"""Elementwise arithmetic, written once as expressions that each backend renders."""
