"""Running an image in this process. Nothing here needs LLVM."""
