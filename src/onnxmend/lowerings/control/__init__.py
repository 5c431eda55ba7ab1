"""Rewrites of If, Loop and Scan, and of the sequences that pass through them."""
