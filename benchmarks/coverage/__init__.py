"""How often a verdict's interval misses the true difference, on the stored predictions of real models."""
