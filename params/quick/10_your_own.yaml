profile: quick
epochs: 4
