profile: quick
experiments: [03_svhn]
drop_probabilities: [0.1, 0.15, 0.25, 0.3, 0.4, 0.5, 0.6]
members: 15  # samples
seeds: 2  # instances
epochs: 2
