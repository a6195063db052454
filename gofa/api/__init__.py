"""`Gofa`, the class that users call."""
