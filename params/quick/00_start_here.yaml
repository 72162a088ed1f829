profile: quick
experiments: [02_mnist]
