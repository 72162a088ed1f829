profile: laptop
experiments: [03_svhn]  # trained once more, with each recipe
cuts: [SE-1]
members: 15
