# The laptop profile's SVHN, with fewer cuts and more members. At one precision, the two share stored members.
profile: laptop-15
dataset: svhn
cuts: [SE-1, SE-2]
members: 15
epochs: 3
batch_size: 128
