"""From a file or a data frame to columns of labels, numbers and times."""
