profile: laptop
dataset: cifar10
ood: svhn
train_size: 15000
test_size: 10000
cuts: [SE-1, SE-2, DE]
members: 3
epochs: 5
batch_size: 64
dropout_p: 0.1
dropconnect_p: 0.1
