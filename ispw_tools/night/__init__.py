"""The NR2R flow: denoising, marks, labels and the round trip through an editor."""
