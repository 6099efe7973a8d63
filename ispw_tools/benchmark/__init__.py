"""Protocols, intervals and tables."""
