"""What a researcher would write without fairtrial. These use none of its code."""
