"""Every Family in a module of this package is part of the suite."""
