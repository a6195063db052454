"""The sentence encoder and its vector cache."""
