"""Images with a mask of one class for each pixel."""
