"""What training the generator and the reader on labelled faces adds to the common code."""
