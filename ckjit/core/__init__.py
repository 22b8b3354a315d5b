"""The nouns: an operation's declaration, a call's spec and its text form, instances and plans."""
