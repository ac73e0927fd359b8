"""Outcome types."""
