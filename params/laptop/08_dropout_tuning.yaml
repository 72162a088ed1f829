profile: laptop
experiments: [03_svhn, 04_cifar10]
drop_probabilities: [0.1, 0.15, 0.25, 0.3, 0.4, 0.5, 0.6]
members: 15  # samples
seeds: 2  # instances
# 56 networks are trained, so each is far smaller work than the ensembles of 03 and 04.
train_size: 5000
test_size: 1000
epochs: 5
batch_size: 32
lr: 0.002  # at the recipe's own rate, SVHN's network hardly begins to learn in so few steps
