"""What goes into a paper: plots, tables, HEPData records and reports."""
