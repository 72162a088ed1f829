"""What several notebooks compute alike: the scores, a comparison with its interval, and the rule for a verdict."""
