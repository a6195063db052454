"""A model as files: the format and its migrations, the Hub, and the published layouts."""
