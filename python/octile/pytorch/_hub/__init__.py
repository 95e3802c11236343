"""Octile's layers inside the models of Hugging Face's `transformers`, which this never imports."""
