"""An LSTM generator, trained from scratch on the dataset's own words."""
