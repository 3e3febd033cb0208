"""The step that searches among answers to evictions and priorities, which a channel can carry."""
