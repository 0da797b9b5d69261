"""Scoring policies, and keeping the best."""
