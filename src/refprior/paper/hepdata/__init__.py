"""HEPData submissions."""
