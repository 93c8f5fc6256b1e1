"""What a model is, and the steps from its data to the record of its results."""
