"""Parts of a model as models of their own: the smallest that fails, and the largest that builds."""
