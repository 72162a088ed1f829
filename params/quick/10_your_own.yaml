profile: quick
epochs: 6
