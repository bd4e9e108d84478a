"""From a probability to an answer: the actions, their costs, the policy that chooses, and the reasons."""
