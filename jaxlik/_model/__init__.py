"""The model, and the steps of a fit from the user's call to its result."""
