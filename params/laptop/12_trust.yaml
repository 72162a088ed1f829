profile: laptop
experiments: [03_svhn, 04_cifar10]
