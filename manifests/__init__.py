"""The manifest schemas, as data."""
