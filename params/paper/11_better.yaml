profile: paper
experiments: [03_svhn, 04_cifar10]
