profile: paper
experiments: [03_svhn, 04_cifar10]
drop_probabilities: [0.1, 0.15, 0.25, 0.3, 0.4, 0.5, 0.6]
members: 15  # samples
seeds: 5  # instances
reuse_trunk: true  # only the random last block trains, on the published trunk
