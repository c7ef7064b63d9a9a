"""What `neurun run` does: a model applied to one file or to many, here or on a Ray cluster."""
