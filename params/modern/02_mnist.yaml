profile: modern
dataset: mnist
ood: fashion_mnist
cuts: [SE-1, SE-2, DE]
members: 15
epochs: 10
batch_size: 128
