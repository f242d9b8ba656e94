"""The repaired model behind HTTP: one gateway, which never imports PyTorch, before autoscaling model replicas."""
