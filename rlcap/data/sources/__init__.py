"""One small reader for each format of captions. They all yield `Record`s."""
