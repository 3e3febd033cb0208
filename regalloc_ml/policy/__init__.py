"""Who answers greedy's questions: networks, rules, models from elsewhere, Python advisors and a plan's replay."""
