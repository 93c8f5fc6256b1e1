"""Where a fit starts, and which of several maxima it keeps."""
