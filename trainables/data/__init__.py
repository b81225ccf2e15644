"""Reading, splitting, decoding and augmenting images."""
