"""The only place that picks implementations, and puts a run together from them."""
