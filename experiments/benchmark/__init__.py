"""The speed and memory of each feature, beside PyTorch's. docs/performance.md has the method."""
