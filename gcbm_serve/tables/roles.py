"""The names that people give to the columns with a special job: folded, and the likeliest first."""

IMAGE = (
    *("path", "image path", "img path", "file path", "filepath", "image", "img", "image file", "file"),
    *("filename", "file name", "image name", "img name", "photo", "picture", "url", "uri", "image id"),
)
PLAIN_LABEL = ("label", "class", "class name", "classname", "label name", "class label", "labels", "target")
LABEL = (*PLAIN_LABEL, "classification", "ground truth", "true class", "true label")
LIKELY_LABEL = ("diagnosis", "dx", "category", "species", "breed", "y", "class id", "label id", "choice")
ANY_LABEL = LABEL + LIKELY_LABEL
REVIEWER = ("reviewer", "reviewer name", "annotator", "reader", "rater")
SPLIT = ("split", "subset", "partition", "set")
CONCEPT = ("concept", "concepts", "concept name", "phrase", "attribute", "name", "text")
SOURCE = ("source", "from", "src", "concept a", "concept 1")
TARGET = ("target", "to", "dst", "concept b", "concept 2")
WEIGHT = ("weight", "sign", "strength")

ALL = frozenset(IMAGE + ANY_LABEL + SPLIT + CONCEPT + SOURCE + TARGET + WEIGHT)
