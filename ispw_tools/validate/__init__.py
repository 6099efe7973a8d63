"""Checks on the data, and the verdict."""
