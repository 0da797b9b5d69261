"""The one replay, for every algorithm that learns from old steps."""
