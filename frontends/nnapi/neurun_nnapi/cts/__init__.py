"""Android's conformance vectors, as JSON records."""
