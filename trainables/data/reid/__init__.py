"""Images and videos of people, for re-identification."""
