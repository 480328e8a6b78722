"""Readers, from files and objects to the neutral model. No format's schema is visible outside."""
