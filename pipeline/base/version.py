"""The release's number. It is here, so that a checkout which is not installed knows it too."""

RELEASE = "0.2.0"
