"""Fair generation."""
