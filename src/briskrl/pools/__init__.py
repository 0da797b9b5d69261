"""Pools run workers and move their arrays. They know nothing about RL."""
