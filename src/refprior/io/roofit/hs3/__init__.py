"""HS3, the JSON format of the HEP Statistics Serialization Standard."""
