"""Where work runs: Ray Data extracts and Ray Train fits. Ray is imported only once there is work for it."""
