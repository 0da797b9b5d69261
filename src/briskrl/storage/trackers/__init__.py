"""Sends a run to W&B or MLflow. Each has a process of its own, and can't hold training up."""
