"""`tenon-torch-check`, which says how much of PyTorch runs rightly, and natively, on a plugin."""
