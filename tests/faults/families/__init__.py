"""Each module here declares faults or sound variants when it is imported."""
