"""The kinds of result that a batch makes."""

#: The word in the names of their files, and the version of the method that makes them. Raise a version whenever the
#: same input and options would give other numbers than in the last release, so that a rerun computes them again.
METHOD_VERSIONS = {
    "fibrils": 2,
    "filaments": 1,
    "lines": 2,
    "measures": 2,
    "cloud": 2,
    "quicklook": 1,
    "classes": 1,
}
METHOD_VERSIONS["catalog"] = METHOD_VERSIONS["fibrils"]
