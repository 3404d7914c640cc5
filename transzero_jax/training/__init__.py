"""From a config to a trained model: losses, step, loop, protocols and the run's folder."""
