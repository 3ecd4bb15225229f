"""The training step once more, in plain PyTorch, and what it takes to compare ours with it."""
