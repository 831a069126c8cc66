"""One reader per format. Each module has:

LAYOUT                        the usual files, for messages
recognises(path) -> bool      whether a file or directory is in this format
read(path, split) -> Dataset  `split=None` selects the split to evaluate on

and optionally:

NAME                          for messages; by default the module's name
list_splits(path)             the names of the splits that training can choose from
count_labels(path)            the number of labeled images in each directory of labels, in formats
                              that are recognized by content and can coexist in one dataset
"""
