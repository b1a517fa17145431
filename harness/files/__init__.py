"""Read users' own prompts and questions from the files that they keep them in."""
