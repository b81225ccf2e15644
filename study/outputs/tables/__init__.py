"""Tables for a paper, a page or the terminal."""
