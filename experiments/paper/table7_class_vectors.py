"""Table VII: class-name vectors in place of attributes. The paper's are word2vec's: set data.class_vectors."""

CONFIG = "cub"
TRIALS = {"TransZero++": {"variants": "class_vectors"}, "best": {"variants": "best,class_vectors"}}
PUBLISHED = {"CUB": {"TransZero++": (25.1, 12.9, 29.9, 18.0)}, "SUN": {"TransZero++": (28.7, 16.4, 28.7, 20.9)}}
