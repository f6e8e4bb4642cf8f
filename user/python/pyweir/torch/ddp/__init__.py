"""Sends a model's gradients through Weir, beside any backend: DDP's hooks, and gradient coding."""
