"""Running trials on Ray. Nothing else in `study` imports it."""
