"""The pages, grouped by task. Each is a function that names its permission and returns a View or a Form."""
