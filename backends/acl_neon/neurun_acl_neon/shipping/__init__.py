"""`neurun compile`: images and the C that runs them, as a library that needs no Python."""
