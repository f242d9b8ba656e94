"""Repairs that train the backbone: the subgroups paper's Fisher-guided LoRA (section 3.4), and the training loop."""
