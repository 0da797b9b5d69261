"""From a network's outputs to actions: the actor, the distributions, `Policy` and export."""
