profile: modern
experiments: [03_svhn, 04_cifar10, 02_mnist]
