"""The one attention, normalisation and dropout that every model and backbone shares."""
