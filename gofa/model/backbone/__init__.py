"""A frozen Hugging Face decoder with its adapters, called layer by layer."""
