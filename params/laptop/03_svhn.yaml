profile: laptop
dataset: svhn
ood: cifar10
train_size: 20000
test_size: 10000
cuts: [SE-1, SE-2, SE-3, SE-4, DE]
members: 3
epochs: 3
batch_size: 64
dropout_p: 0.5
dropconnect_p: 0.4
