"""Camera files in, typed records out."""
