"""From a data file as people save it to points and labels, or to a message that says why not."""
