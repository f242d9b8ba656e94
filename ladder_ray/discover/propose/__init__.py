"""Where phrases come from, besides the vocabulary: a language model that reads the errors, or the user."""
