"""What any training needs: hardware, optimizers, random streams and shared helper models."""
