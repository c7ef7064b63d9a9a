"""libneuralnetworks.so: a C shim over a table of callbacks into the Python API."""
