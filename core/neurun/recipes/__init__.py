"""Functions that build common computations out of core operations, shared by the frontends."""
