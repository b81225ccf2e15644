"""Tables that list images: CSV, Excel, JSON Lines and Parquet."""
