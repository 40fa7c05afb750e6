"""Synthetic traffic."""
