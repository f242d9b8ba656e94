"""The classifier, the encoder and the language models, each behind one narrow interface."""
