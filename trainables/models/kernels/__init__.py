"""CPU kernels for the small networks, whose narrow layers PyTorch's own kernels serve badly."""
