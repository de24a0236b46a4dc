"""Cut a real model into pieces, feed each its true values, and name those that a backend gets wrong."""
