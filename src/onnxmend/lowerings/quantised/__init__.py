"""Quantised arithmetic in float32, which holds every step of a quantised tensor exactly."""
