"""From traced programs to graphs, and their derivatives."""
