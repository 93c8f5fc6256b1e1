"""Elementary and special functions, written as graphs."""
