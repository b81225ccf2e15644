"""`fairtrial init`: from a folder of data to a first study file."""
