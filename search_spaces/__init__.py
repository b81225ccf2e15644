"""What may vary in a study: ranges, choices and each method's default space."""
