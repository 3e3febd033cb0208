"""The search behind `tune`: the best answers for one function, within a budget of episodes."""
