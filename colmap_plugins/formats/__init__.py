"""All that touches a user's file: databases, lists, photos and models."""
