"""Trials of an environment before training."""
