"""Checksums of a run's inputs."""
