"""The standard models. Each is an ordinary `Model`, with its own way of reading data and of predicting."""
