profile: quick
experiments: [03_svhn]
