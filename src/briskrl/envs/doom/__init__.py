"""Doom scenarios, on ViZDoom."""
