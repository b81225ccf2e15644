"""The splits that a data set has, and making those that it lacks."""
