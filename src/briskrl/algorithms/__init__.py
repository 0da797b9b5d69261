"""The built-in algorithms. Each family has a folder, with all that is its own.

The lists name their members in text, so that reading them imports nothing.
"""

BUILT_IN = {
    "ppo": "briskrl.algorithms.policy_gradient.ppo:PPO",
    "a2c": "briskrl.algorithms.policy_gradient.a2c:A2C",
    "a3c": "briskrl.algorithms.policy_gradient.a3c:A3C",
    "impala": "briskrl.algorithms.policy_gradient.impala:IMPALA",
    "dqn": "briskrl.algorithms.q_learning.dqn:DQN",
    "pqn": "briskrl.algorithms.q_learning.pqn:PQN",
    "apex": "briskrl.algorithms.q_learning.apex:APEX",
    "r2d2": "briskrl.algorithms.q_learning.apex:R2D2",
    "sac": "briskrl.algorithms.off_policy.sac:SAC",
    "td3": "briskrl.algorithms.off_policy.td3:TD3",
    "dfp": "briskrl.algorithms.dfp.algorithm:DFP",
}

# The only action distributions that a checkpoint can name, by their tags.
DISTRIBUTIONS = {
    "categorical": "briskrl.acting.distributions.categorical:Categorical",
    "gaussian": "briskrl.acting.distributions.gaussian:Gaussian",
    "product": "briskrl.acting.distributions.product:Product",
    "epsilon_greedy": "briskrl.acting.distributions.epsilon_greedy:EpsilonGreedy",
    "histogram_greedy": "briskrl.acting.distributions.histogram:HistogramGreedy",
    "squashed_gaussian": "briskrl.acting.distributions.squashed:SquashedGaussian",
    "noisy_tanh": "briskrl.acting.distributions.squashed:NoisyTanh",
    "goal_greedy": "briskrl.algorithms.dfp.goals:GoalGreedy",
}
