"""The binned models of the HEP Statistics Serialization Standard."""
