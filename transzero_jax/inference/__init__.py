"""A trained model in use: labels, explanations, scores and exports."""
