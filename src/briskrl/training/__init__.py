"""The actor, the loop, and what watches over it."""
