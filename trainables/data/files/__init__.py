"""Finding, reading and caching files."""
