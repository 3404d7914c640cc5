"""A run's folder, its checkpoints, and the formats that they are stored in."""
