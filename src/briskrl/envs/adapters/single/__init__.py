"""Gymnasium environments of one agent."""
