"""Made-up calls that are run, checked against float64 and timed."""
