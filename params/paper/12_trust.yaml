profile: paper
experiments: [03_svhn, 04_cifar10]
shifted_images: false  # the published members were not scored on them
