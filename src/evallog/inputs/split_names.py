"""The words that people use for a split, in a file of predictions and in past runs alike."""

SPELLINGS = {
    "test": ("test", "testing", "holdout", "테스트"),
    "validation": ("validation", "val", "valid", "validate", "dev", "검증"),
    "training": ("train", "training", "학습"),
}
SPLIT_OF = {word: split for split, words in SPELLINGS.items() for word in words}
