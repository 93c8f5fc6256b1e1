"""The three back ends, and the engine that hands each member of a batch to the cheapest."""
