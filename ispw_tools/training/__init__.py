"""The torch Datasets, the one training loop, and runs."""
