"""The loop, and what it keeps as it goes."""
