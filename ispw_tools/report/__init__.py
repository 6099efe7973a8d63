"""The one HTML template and its plots."""
