"""Files for people: the export, the report and figures."""
