"""The one trainer, and the recipes that it runs."""
