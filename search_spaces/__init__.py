"""What may vary in a study: ranges, choices and presets."""
