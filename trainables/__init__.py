"""One training run: tasks, regularizers, data, models and metrics."""
