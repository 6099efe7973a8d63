"""What is in the source folders: each file once, its features, and which files show one scene."""
