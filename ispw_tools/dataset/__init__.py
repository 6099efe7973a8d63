"""The format: the folder, its manifests, pictures, decisions and splits."""
