"""Where whole episodes are played to score a policy: one arena for each family of environment."""
