"""Sources of photos and attributes, each read into a `Task`, and the feature cache."""
