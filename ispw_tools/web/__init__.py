"""The server behind the annotation and review pages."""
