"""What happened to the fits that did not end at a plain maximum."""
