"""The sets of rules under which code can be evaluated."""
