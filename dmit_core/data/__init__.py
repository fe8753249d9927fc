"""Data sets, in the layouts that they are downloaded in. Nothing here needs a GPU."""
