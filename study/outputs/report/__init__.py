"""A study's report: one self-contained page, and its verdict table in forms for a paper."""
