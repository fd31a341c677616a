"""Reading CheXpert's 14 observations out of a report."""
