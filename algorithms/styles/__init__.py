"""Styles: train on other styles of the same content, in the pixels or in the feature maps."""
