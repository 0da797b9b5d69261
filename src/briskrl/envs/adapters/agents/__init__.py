"""Environments with several agents, through PettingZoo's two APIs."""
