"""`fit` against SigLIP 2 asked for class names, and the other figures of docs/own-photos.md."""
