# The laptop profile's MNIST, with its one cheap cut and more members. The two share their first five members in the store.
profile: laptop-15
dataset: mnist
cuts: [SE-1]
members: 15
epochs: 2
batch_size: 128
