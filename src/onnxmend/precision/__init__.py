"""FP16: what must stay out of it, the conversion of the rest, and the error that this causes."""
