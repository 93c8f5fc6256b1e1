"""Arrays and tables in, a batch of series out."""
