"""Design matrices from formulas. These modules are imported only when needed, since formulaic is slow to import."""
