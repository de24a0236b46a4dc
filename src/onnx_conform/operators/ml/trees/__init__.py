"""The three operators that evaluate ensembles of decision trees."""
