"""Link prediction and ranking: which links are held out, what they are scored against, and how that is measured."""
