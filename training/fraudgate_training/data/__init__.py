"""From a file to labelled rows, and the data sets that come with the project."""
