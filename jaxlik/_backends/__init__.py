"""The two back ends, and the engine that hands each series to one of them."""
