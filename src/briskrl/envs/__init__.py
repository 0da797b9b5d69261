"""Environments, and the translation between their spaces and a rollout."""
