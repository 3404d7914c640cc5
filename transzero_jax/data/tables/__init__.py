"""Tables of classes and their attributes."""
