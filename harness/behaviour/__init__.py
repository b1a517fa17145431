"""What a model says: ratings, answers, and how steering changes them."""
