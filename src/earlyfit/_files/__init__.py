"""Turn the files that people have into features and targets, or say why that cannot be done."""
