"""What every other part agrees on: the rollout record, specs, protocols, seeds and errors."""
