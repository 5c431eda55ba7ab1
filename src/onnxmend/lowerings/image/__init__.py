"""Resampling, pooling and convolution."""
