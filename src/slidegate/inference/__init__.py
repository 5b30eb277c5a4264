"""A trained model as a folder that predicts on its own."""
