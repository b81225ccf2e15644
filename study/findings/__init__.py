"""From trials to claims."""
