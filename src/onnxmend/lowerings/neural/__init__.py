"""Normalisation, activations, attention and the other layers of neural networks."""
