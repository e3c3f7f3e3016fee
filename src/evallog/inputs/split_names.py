"""Lists the words by which files and imported runs name the splits of a data set."""

SPELLINGS = {
    "test": ("test", "testing", "holdout", "테스트"),
    "validation": ("validation", "val", "valid", "validate", "dev", "검증"),
    "training": ("train", "training", "학습"),
}
SPLIT_OF = {word: split for split, words in SPELLINGS.items() for word in words}
