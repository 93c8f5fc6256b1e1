"""What is maximised, and the ways to make one objective from another."""
