"""PyTorch models: exported programs, .pt2 files, and the backend of `torch.compile`."""
