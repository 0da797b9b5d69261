"""The translation between an environment's spaces and a rollout's arrays."""
