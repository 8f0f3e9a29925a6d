"""Other people's WebDataset shards."""
