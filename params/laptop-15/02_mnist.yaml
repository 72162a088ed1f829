# The laptop profile's MNIST, with its one cheap cut and more members. At one precision, the two share stored members.
profile: laptop-15
dataset: mnist
cuts: [SE-1]
members: 15
epochs: 2
batch_size: 128
