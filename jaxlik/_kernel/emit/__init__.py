"""From graphs to LLVM's text."""
