"""Generated SIMD code for the processor: NEON, AVX2, AVX-512, or generic vectors. `backend` is the entry point."""
