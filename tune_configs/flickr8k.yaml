# The LSTM's recipe, sized for a few thousand photos and a laptop.
data:
  source: flickr8k
generator:
  kind: lstm
schedule:
  generator_pretrain_epochs: 10
  discriminator_pretrain_epochs: 4
  adversarial_epochs: 8
  generator_epochs: 1
  discriminator_epochs: 0.25
search:
  trials: 8
  space:
    schedule.generator_pretrain_epochs: [4, 8, 12]
    schedule.discriminator_pretrain_epochs: [1, 4]
    schedule.adversarial_epochs: [3, 10]
    schedule.generator_epochs: [0.5, 1]
    schedule.discriminator_epochs: [0.25, 0.5, 1]
