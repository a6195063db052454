"""A graph as read-only SQL tables, and answers to questions from SQL that a language model writes."""
