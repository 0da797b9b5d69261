"""Processes, signals and the user's code. Nothing here knows RL."""
