"""Kernels: each is a frozen description of one loop nest that can emit its own code."""
