"""Environments: finding, making and driving them."""
