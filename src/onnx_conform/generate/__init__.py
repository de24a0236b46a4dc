"""Write the cases of some sources as a suite on disk, or say how the suite has drifted from them."""
