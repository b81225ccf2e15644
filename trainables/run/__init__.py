"""One run from start to end: the loop, what it saves, and the worker that carries it out."""
