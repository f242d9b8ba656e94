"""Repairs that train the backbone: Fisher-guided LoRA, and the training loop."""
