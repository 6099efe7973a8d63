"""Filters, verification, import and export."""
