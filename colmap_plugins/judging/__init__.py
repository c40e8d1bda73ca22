"""The verdict on finished models, whoever made them."""
