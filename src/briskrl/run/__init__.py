"""A run from end to end: planning, the loop, evaluation, saving and resuming."""
